"""Where a run's processes live, and who watches them."""
