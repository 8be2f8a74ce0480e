"""The field's suites. Each needs an extra, and is imported only when it is used."""

import importlib.util
import re
from typing import NamedTuple

from rlhydra.errors import ConfigError


class Suite(NamedTuple):
    extra: str
    ids: str  # a pattern for the start of its Gymnasium ids
    packages: tuple[str, ...]
    module: str  # importing it registers them


_HERE = __name__
SUITES = {
    suite.extra: suite
    for suite in (
        Suite("atari", r"ALE/|\w+NoFrameskip-v", ("ale_py", "cv2"), f"{_HERE}.atari"),
        Suite("dmc", "dm_control/", ("dm_control", "shimmy"), f"{_HERE}.dmc"),
        Suite("minigrid", "MiniGrid-|BabyAI-", ("minigrid",), f"{_HERE}.minigrid"),
        Suite("box2d", "LunarLander|BipedalWalker|CarRacing", ("Box2D",), f"{_HERE}.box2d"),
        Suite(
            "fetch",
            "Fetch[A-Z]|Hand[A-Z]|AdroitHand|(Point|Ant)Maze_|FrankaKitchen",
            ("gymnasium_robotics",),
            f"{_HERE}.fetch",
        ),
    )
}


def suite_of(name: str) -> Suite | None:
    """By a Gymnasium id, or by a module of this package. Raises if its extra is missing."""
    for suite in SUITES.values():
        if re.match(suite.ids, name) or name == f"{_HERE}.{suite.extra}":
            if not all(map(importlib.util.find_spec, suite.packages)):
                raise ConfigError(
                    f"env: this task needs the {suite.extra} extra. Add it with: "
                    f'pip install "rlhydra[{suite.extra}]"'
                )
            return suite
    return None
