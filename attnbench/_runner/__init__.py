"""Starts workers, hands them cells, and saves what they answer."""
