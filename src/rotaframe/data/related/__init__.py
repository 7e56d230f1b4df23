"""Finding the samples that are not independent, so that no split parts them."""
