"""What a learner's or a worker's process runs."""
