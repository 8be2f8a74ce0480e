"""Nested mappings, as configs and their parts are."""

from collections.abc import Mapping
from typing import Any


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of `values` under the dotted keys that a command line uses."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def merged(base: Any, over: Any) -> Any:
    """`over` laid on `base`, at every depth. A mapping with another `_target_` replaces the old."""
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    if "_target_" in base and over.get("_target_", base["_target_"]) != base["_target_"]:
        return over
    return {**base, **{name: merged(base.get(name), value) for name, value in over.items()}}
