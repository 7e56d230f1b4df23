"""Metrics, calibration, priors and the report."""
