"""Decoding and preprocessing, for each kind of input."""
