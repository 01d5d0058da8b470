"""All that knows Triton's internals. Importing a module here imports neither torch nor Triton unless it says so."""
