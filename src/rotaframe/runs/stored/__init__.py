"""The saved model and its run folder: writing, opening, running and exporting them."""
