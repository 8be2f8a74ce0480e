"""From a command line with -m to runs."""
