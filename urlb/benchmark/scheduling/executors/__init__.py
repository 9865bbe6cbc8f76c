"""Where batches are trained: on this machine, a Ray cluster or a Slurm cluster."""
