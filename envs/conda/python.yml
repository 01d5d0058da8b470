# The interpreter of every environment. Its headers come with it, which Triton needs to build its launcher.
channels:
  - conda-forge
dependencies:
  - python=3.12
