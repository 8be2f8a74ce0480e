"""What acts in environments, and the orders and answers that reach it."""
