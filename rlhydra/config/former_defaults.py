"""Values that our files had in an earlier release, so that a run's old command still resumes it."""

import copy
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from rlhydra import conf
from rlhydra.config.parsing import flatten

DEFAULTS_VERSION = 1  # runs and sweeps that record none have 0
_FORMER: dict[str, dict[str, Any]] = {
    "tuned/ppo_atari": {
        "train.schedules.clip.values": [0.1, 0.001],
        "train.schedules.clip.at": [0, 10_000_000],
    },
    "experiment/rlpd": {"train.updates_per_step": 20},
    "experiment/xqc_paper": {
        "agent.gamma": 0.995,
        "train.warmup_steps": 5000,
        "train.updates_per_step": 2,
        "train.schedules.learning_rate.values": [3e-4, 3e-5],
        "train.schedules.learning_rate.at": [0, "${train.env_steps}"],
        "train.schedules.actor_learning_rate": None,
    },
}


def with_former_defaults(composed: DictConfig, typed: list[str]) -> DictConfig:
    """Replaces each of these values that is still written as in our file, and was not typed."""
    composed = copy.deepcopy(composed)
    written: Any = OmegaConf.to_container(composed)
    for name, former in _FORMER.items():
        ours = yaml.safe_load(Path(conf.__file__).parent.joinpath(f"{name}.yaml").read_bytes())
        for key, value in former.items():
            is_typed = any(f"{key}.".startswith(f"{other}.") for other in typed)
            if not is_typed and _under(key, written) == _under(key, ours):
                OmegaConf.update(composed, key, value, merge=False)
    return composed


def _under(key: str, values: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in flatten(values).items() if f"{name}.".startswith(f"{key}.")}
