"""Files, locks, arrays as bytes, processes, SLURM, and what the machine offers."""
