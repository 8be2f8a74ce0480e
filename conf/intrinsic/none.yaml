# No bonus.
