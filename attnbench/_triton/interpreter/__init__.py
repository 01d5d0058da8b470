"""Makes Triton's interpreter do what a GPU would, and watches its memory accesses."""
