"""The kernels of `gluon`: warp-specialised, for Hopper only, in Triton's Gluon dialect (3.6 and later)."""
