"""Both papers' tables, figures and theorems, as configurations of the layers above."""
