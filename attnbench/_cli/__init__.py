"""The command line. Each command is a module with `configure` and `execute`, and imports lazily for `--help`."""
