"""One module per algorithm. Config checks import this package, so it stays empty."""

MAIN = "main"  # the name of an agent's own greedy policy, beside its `test_policies`
