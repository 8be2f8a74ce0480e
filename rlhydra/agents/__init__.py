"""One module per algorithm. Config checks import this package, so it stays empty."""
