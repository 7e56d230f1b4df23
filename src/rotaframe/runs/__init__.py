"""A run from end to end: its settings, its plan, its stages and its folder."""
