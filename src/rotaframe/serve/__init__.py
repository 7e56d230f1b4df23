"""Predicting with a finished model, on any runtime. Nothing here imports torch."""
