"""Turns the SELECTION arguments into cases and backends."""
