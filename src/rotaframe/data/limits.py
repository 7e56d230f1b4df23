"""The largest inputs that are accepted. Past them, refusing at once is kinder than thrashing."""

MAX_PIXELS = 250_000_000
MAX_ROWS = 20_000_000
MAX_CLASSES = 100_000
