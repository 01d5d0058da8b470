"""Turns what the user typed for ENV into something that a worker can be started in."""
