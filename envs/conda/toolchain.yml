# The compilers of source recipes. CUDA's major version must be that of the torch which they build against.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cuobjdump
  - gxx=13
  - cmake
  - ninja
  # torch's own headers include these.
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - cuda-profiler-api
  - libcublas-dev
  - libcurand-dev
  - libcusolver-dev
  - libcusparse-dev
  # LLVM, which Triton links, needs it.
  - zlib
