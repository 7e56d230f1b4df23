"""Gradient training of an encoder together with its head."""
