"""Thin commands over the Python API. Each imports torch only once it runs."""
