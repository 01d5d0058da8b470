"""A GPU that is not there, so that unmodified kernels compile for it."""
