"""Where experience waits between a block and an update. Config checks import this package."""
