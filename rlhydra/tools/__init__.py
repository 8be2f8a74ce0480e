"""What the commands and the Python functions do with runs: evaluate, export, check and so on."""
