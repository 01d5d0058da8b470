"""Follows one regression to the component, and then to the release or commit, that caused it."""
