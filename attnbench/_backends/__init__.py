"""One file for each backend, named after it. Only workers import these modules."""
