"""The studies of Gao et al. (2023)."""
