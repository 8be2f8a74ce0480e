"""`rlhydra check`: short runs of a config that look for what a long one would run into."""
