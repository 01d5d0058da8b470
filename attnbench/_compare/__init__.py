"""Findings, as pure functions of run records."""
