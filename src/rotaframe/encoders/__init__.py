"""From samples to features: one file for each kind of input, and extraction with its cache."""
