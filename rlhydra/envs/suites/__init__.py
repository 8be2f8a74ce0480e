"""The field's suites. Each needs an extra, and is imported only when it is used."""

import importlib.util
import re
from typing import NamedTuple

from rlhydra.errors import ConfigError


class Suite(NamedTuple):
    extra: str
    ids: str  # a pattern for the start of its Gymnasium ids
    packages: tuple[str, ...]
    module: str  # importing it registers and mends them


_HERE, _PATCH = __name__, "rlhydra.backend"
SUITES = {
    suite.extra: suite
    for suite in (
        Suite("atari", r"ALE/|\w+NoFrameskip-v", ("ale_py", "cv2"), f"{_HERE}.atari"),
        Suite("dmc", "dm_control/", ("dm_control", "shimmy"), f"{_HERE}.dmc"),
        Suite("minigrid", "MiniGrid-|BabyAI-", ("minigrid",), f"{_HERE}.minigrid"),
        Suite("minatar", "minatar/", ("minatar",), f"{_HERE}.minatar"),
        Suite("mpe", "mpe2/", ("mpe2",), f"{_HERE}.mpe"),
        Suite("box2d", "LunarLander|BipedalWalker|CarRacing", ("Box2D",), f"{_PATCH}.box2d_patch"),
        Suite(
            "fetch",
            "Fetch[A-Z]|Hand[A-Z]|AdroitHand|(Point|Ant)Maze_|FrankaKitchen",
            ("gymnasium_robotics",),
            f"{_PATCH}.robotics_patch",
        ),
    )
}


def suite_of(name: str) -> Suite | None:
    """By a Gymnasium id, or by its module. Raises if its extra is missing."""
    for suite in SUITES.values():
        if re.match(suite.ids, name) or name == suite.module:
            if not all(map(importlib.util.find_spec, suite.packages)):
                raise ConfigError(
                    f"env: this task needs the {suite.extra} extra. Add it with: "
                    f'pip install "rlhydra[{suite.extra}]"'
                )
            return suite
    return None
