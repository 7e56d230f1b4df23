"""Settings, the frozen and the tuned path, the run folder and the saved model."""
