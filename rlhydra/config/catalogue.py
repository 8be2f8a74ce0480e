"""What the built-in agents can do, as their YAML files declare it."""

from pathlib import Path

import yaml

from rlhydra import conf


def agents_for(action_kind: str) -> list[str]:
    names = []
    for path in sorted(Path(conf.__file__).parent.glob("agent/*.yaml")):
        values = yaml.safe_load(path.read_bytes())
        traits = values.get("agent", values).get("traits", {})
        # Offline agents take their regime from elsewhere, and are no help to an online run.
        if "regime" in traits and action_kind in traits["actions"]:
            names.append(path.stem)
    return names
