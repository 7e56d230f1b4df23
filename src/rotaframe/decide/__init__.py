"""From scores to answers: calibration, priors, trust and counts. Nothing here imports torch."""
