"""What the built-in agents can do, as their YAML files declare it."""

from pathlib import Path

import yaml

from rlhydra import conf


def agents_for(action_kind: str) -> list[str]:
    names = []
    for path in sorted(Path(conf.__file__).parent.glob("agent/*.yaml")):
        values = yaml.safe_load(path.read_bytes())
        # Offline agents take their traits from elsewhere, and are no help to an online run.
        if action_kind in values.get("agent", values).get("traits", {}).get("actions", ()):
            names.append(path.stem)
    return names
