"""A user's program, or a capture of one, as a workload: it is watched on each side, and its launches are replayed."""
