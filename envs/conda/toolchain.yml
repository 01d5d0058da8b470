# The compilers of source recipes. CUDA's major version must be that of the torch which they build against.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-driver-dev
  # What gcc 13 compiles needs a newer libstdc++ than Debian 12 and Ubuntu 22.04 have.
  - gxx=12
  - sysroot_linux-64=2.28
  # Triton asks for a cmake below 4.
  - cmake>=3.20,<4
  - ninja
  # LLVM, which Triton links, needs it.
  - zlib
