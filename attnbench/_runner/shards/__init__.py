"""One run, sharded over several GPUs or Slurm jobs."""
