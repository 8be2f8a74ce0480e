"""`rlhydra evaluate --out`: many runs under many values."""
