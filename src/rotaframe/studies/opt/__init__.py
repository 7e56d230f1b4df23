"""The studies of the poster by Liu et al. (2021)."""
