"""Samples: reading, checking, splitting and caching them. Nothing here imports torch."""
