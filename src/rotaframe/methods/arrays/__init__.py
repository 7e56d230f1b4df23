"""The estimator's head, for a bare matrix of numbers."""
