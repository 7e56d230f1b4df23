"""Carrying out a plan's stages, up to a calibrated model and its scores."""
