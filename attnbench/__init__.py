"""Runs one attention suite under several toolchains and names what broke or slowed.

Modules whose names start with an underscore are private. Workers import this file inside the environment under test,
so it loads nothing beyond the standard library.
"""

__version__ = "0.1.0"
