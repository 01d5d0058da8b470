"""The command line: turns arguments into typed options, runs one command, and prints."""
