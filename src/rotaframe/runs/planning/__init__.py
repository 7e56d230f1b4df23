"""From settings and data to a plan, before any work starts."""
