"""Many names in one line of a message."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 1) -> str:
    """Such as: a, b and 3 more."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
