"""Fixed datasets: reading, checking, choosing from and writing them."""
