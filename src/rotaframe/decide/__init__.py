"""From scores to answers: calibration and priors. Nothing here imports torch."""
