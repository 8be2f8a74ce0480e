"""What `train.schedules` makes of the agent's floats at some progress of the run."""

import numpy as np

from rlhydra.config.schema import Config


def scheduled_values(config: Config, progress: int) -> dict[str, float]:
    """Before its first step count, a key has the config's value, if that is a number."""
    found = {}
    for name, schedule in config.train.schedules.items():
        values = (
            np.linspace(*schedule.range, len(schedule.at)) if schedule.range else schedule.values
        )
        constant = config.agent.arguments.get(name)
        before = constant if isinstance(constant, int | float) else None
        found[name] = float(np.interp(progress, schedule.at, values, left=before))  # type: ignore[arg-type]
    return found
