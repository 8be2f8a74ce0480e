"""Sizes past which a request is surely a slip, and would fail only after hours or all the memory.

They are checked when a config is composed. A stored one opens whatever its sizes.
"""

from itertools import pairwise

from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError
from rlhydra.system.mappings import flatten

MAX_RUNS = 20_000  # in a grid
_MAX_WEIGHTS = 250_000_000  # in one network's hidden layers
_MAX_LAYERS = 1000
_FEATURES = 100  # assumed to go into the first layer and out of the last
_LIMITS = {
    "agent.batch_size": 10_000_000,
    "agent.memory_size": 8192,
    "agent.sequence_length": 100_000,
    "agent.critics": 1000,
    "agent.atoms": 10_000,
    "agent.samples": 10_000,
    "buffer.n_step": 10_000,
    "buffer.epochs": 10_000,
    "compute.workers": 4096,
    "compute.replicas": 256,
    "train.num_envs": 65_536,
    "train.episodes_per_iteration": 1_000_000,
    "train.updates_per_step": 10_000,
    "train.policy_lag": 1000,
    "env.action_repeat": 10_000,
    "eval.episodes": 100_000,
}


def check_limits(config: Config) -> None:
    values = flatten(to_plain(config))
    for key, limit in _LIMITS.items():
        if isinstance(value := values.get(key), int | float) and value > limit:
            raise ConfigError(f"{key}={value:,}: the limit is {limit:,}")
    for name, widths in config.agent.arguments.items():
        counts = isinstance(widths, list) and all(isinstance(width, int) for width in widths)
        if name.endswith("hidden") and counts:
            _check_layers(f"agent.{name}", widths, config)


def _check_layers(key: str, widths: list[int], config: Config) -> None:
    if len(widths) > _MAX_LAYERS:
        raise ConfigError(f"{key}: has {len(widths):,} layers, and the limit is {_MAX_LAYERS:,}")
    weights = sum(a * b for a, b in pairwise([_FEATURES, *widths, _FEATURES]))
    if any(config.network.side(side).kind == "residual" for side in ("actor", "critic")):
        weights = max(weights, sum(2 * width**2 for width in widths))
    if weights > _MAX_WEIGHTS:
        raise ConfigError(
            f"{key}={widths}: makes some {weights:,} weights in a network, "
            f"and the limit is {_MAX_WEIGHTS:,}"
        )
