"""Files, locks, arrays as bytes, and what the machine offers."""
