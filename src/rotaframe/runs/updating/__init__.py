"""The parts of `update`: a finished run's samples, new labels for them, and what those change."""
