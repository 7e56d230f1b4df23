"""One reader for each layout that data comes in."""
