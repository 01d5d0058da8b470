"""From a regression to its component, its kernel, a remedy and a reproducer."""
