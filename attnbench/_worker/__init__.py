"""Runs inside the environment under test, with the standard library, torch and one backend."""
