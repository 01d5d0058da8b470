"""Runs a user's program under watch, and replays its launches."""
