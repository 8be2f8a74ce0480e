"""What is done with a run afterwards: evaluating, exporting and collecting."""
