"""The `rlhydra` command."""
