"""Brings a config that an earlier release stored up to today's keys."""

from typing import Any

# Keys that stored configs may lack, with the values under which those runs were made.
_ADDED: dict[str, dict[str, Any]] = {
    "logging": {"wandb": {"project": None, "entity": None, "mode": "online"}},
}


def upgraded(values: dict[str, Any]) -> dict[str, Any]:
    return values | {
        section: added | values[section]
        for section, added in _ADDED.items()
        if isinstance(values.get(section), dict)
    }
