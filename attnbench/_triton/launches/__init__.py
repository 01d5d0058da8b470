"""Watching the Triton launches of a program, saving them, and making them again. Imports torch and Triton."""
