"""The scores that count as 0 and as 1 on a task, and where they come from."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rlhydra.analysis.tidy import Sheet
from rlhydra.datasets.references import d4rl_references
from rlhydra.errors import ConfigError

_ATARI_FILE = Path(__file__).with_name("atari_scores.csv")
_ATARI_SOURCE = "random play and a human tester, from DeepMind's DQN Zoo (atari_data.py)"
_ATARI_ID = re.compile(r"(?:\w+:)?(?:ALE/(\w+)-v5|(\w+?)NoFrameskip-v4)")
_D4RL_SOURCE = "D4RL's random and expert policy, set on an older version of the task"
_DMC_SOURCE = "DM Control's range: 1,000 steps that each pay from 0 to 1"
_MINATAR_SOURCE = "0 and the DQN of Young and Tian (2019) after 5M steps, read from their figure"
_MINATAR = {"Breakout": 10, "Asterix": 17, "Freeway": 50, "SpaceInvaders": 44, "Seaquest": 20}


class Scale(NamedTuple):
    low: float
    high: float
    source: str


def read_scales(path: Path, source: str) -> dict[str, Scale]:
    """By task, from a CSV file with the columns task, low and high."""
    scales = {}
    for record in Sheet(path).records(("task", "low", "high")):
        task = record.text("task")
        scale = Scale(record.number("low"), record.number("high"), source)
        if task in scales or scale.low >= scale.high:
            raise ConfigError(f"{record.place}: needs each task once, with low below high")
        scales[task] = scale
    return scales


def published_scale(env: Mapping[str, Any], recorded: tuple[float, float] | None) -> Scale | None:
    """For the return on a config's `env`. A run has `recorded` its dataset's, or D4RL's."""
    d4rl, target = d4rl_references(env["id"]), env["_target_"] or ""
    if recorded and tuple(recorded) != d4rl:
        return Scale(*recorded, "the dataset's own reference returns")
    if d4rl:
        return Scale(*d4rl, _D4RL_SOURCE)
    if target.startswith("rlhydra.envs.suites.dmc."):
        return Scale(0.0, 1000.0, _DMC_SOURCE)
    if target.startswith("rlhydra.envs.suites.atari."):
        return _atari_scale(env["kwargs"]["game"])
    if target.startswith("rlhydra.envs.suites.minatar.") and env["kwargs"]["game"] in _MINATAR:
        return Scale(0.0, _MINATAR[env["kwargs"]["game"]], _MINATAR_SOURCE)
    if found := _ATARI_ID.fullmatch(env["id"] or ""):
        return _atari_scale(found[1] or found[2])
    return None


@functools.cache
def _atari_scale(game: str) -> Scale | None:
    return read_scales(_ATARI_FILE, _ATARI_SOURCE).get(game)
