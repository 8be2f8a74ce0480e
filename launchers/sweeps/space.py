"""A search space in Hydra's override syntax, as Optuna's distributions."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rlhydra.config.composition import key_of
from rlhydra.errors import ConfigError


class SearchSpace:
    def __init__(self, overrides: Sequence[Override]) -> None:
        self.fixed = [str(o.input_line) for o in overrides if not o.is_sweep_override()]
        swept = [override for override in overrides if override.is_sweep_override()]
        self.distributions = {o.get_key_element(): _distribution_of(o) for o in swept}
        if not swept:
            raise ConfigError(
                "A search needs a key to vary, as in agent.tau='interval(0.001,0.02)'"
            )
        if "seed" in map(key_of, self.distributions):
            raise ConfigError("seed: a search chooses seeds itself; set hydra.sweeper.seeds")

    def overrides(self, params: Mapping[str, Any]) -> list[str]:
        return [*self.fixed, *(f"{key}={value}" for key, value in params.items())]

    def corners(self) -> list[dict[str, Any]]:
        """Points at which every bound and every choice occurs."""
        values = {key: _extremes(distribution) for key, distribution in self.distributions.items()}
        count = max(map(len, values.values()))
        return [{key: some[i % len(some)] for key, some in values.items()} for i in range(count)]


def _distribution_of(override: Override) -> BaseDistribution:
    sweep = override.value()
    log = "log" in getattr(sweep, "tags", ())
    try:
        if isinstance(sweep, IntervalSweep):
            # Hydra makes the bounds floats unless the interval is wrapped in int().
            kind: Any = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
            return kind(sweep.start, sweep.end, log=log)
        if isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range) and steps:
            return IntDistribution(min(steps), max(steps), log=log, step=abs(steps.step))
        # As text, so that a choice may be a list or a config group's option.
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise ConfigError(f"{override.input_line}: {error}") from None


def _extremes(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return [distribution.low, distribution.high]
    assert isinstance(distribution, CategoricalDistribution)
    return distribution.choices
