"""Where a fork server runs: on this host, or in a container."""
