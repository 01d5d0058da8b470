"""Building wheels from source. The recipes themselves are in the top-level folder install/."""
