"""Who replaces whom in a population, and with which values (Jaderberg et al. 2017)."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rlhydra.config.schema import Section
from rlhydra.config.types import Positive, PositiveInt, Text, UnitInterval
from rlhydra.runs.population import Member

Ranges = Mapping[str, BaseDistribution]


class PopulationSettings(Section, frozen=True):
    population: Annotated[int, Meta(ge=2, le=1000)]
    interval: PositiveInt | None
    metric: Text
    replaced_share: Annotated[float, Meta(ge=0, le=0.5)]
    resample_chance: UnitInterval
    factors: Annotated[list[Positive], Meta(min_length=1)]
    first: list[Text]


def initial_members(ranges: Ranges, count: int, rng: np.random.Generator) -> list[Member]:
    return [
        Member(at, {key: _drawn(ranges[key], rng) for key in sorted(ranges)}) for at in range(count)
    ]


def ranked(members: Sequence[Member]) -> list[int]:
    """Best first, and without those that diverged. Among equals, the lower number leads."""
    scores = {at: member.score for at, member in enumerate(members) if member.score is not None}
    return sorted(scores, key=lambda at: (members[at].excess, -scores[at]))


def exploit_and_explore(
    members: Sequence[Member],
    ranges: Ranges,
    settings: PopulationSettings,
    rng: np.random.Generator,
) -> list[Member]:
    """The worst, and any that diverged, each go on from one of the best, with changed values."""
    order = ranked(members)
    count = min(math.ceil(settings.replaced_share * len(members)), len(members) // 2)
    best, kept = order[: max(1, count)], order[: len(members) - count]
    children = []
    for at, member in enumerate(members):
        if at in kept:
            children.append(Member(at, member.values))
            continue
        parent = int(rng.choice(best))
        old = members[parent].values
        values = {key: _perturbed(old[key], ranges[key], settings, rng) for key in sorted(ranges)}
        children.append(Member(parent, values))
    return children


def _drawn(distribution: BaseDistribution, rng: np.random.Generator) -> float:
    if not isinstance(distribution, FloatDistribution):
        return float((choices := _choices(distribution))[rng.integers(len(choices))])
    low, high = distribution.low, distribution.high
    share = rng.random()
    return _within(
        low * (high / low) ** share if distribution.log else low + (high - low) * share,
        distribution,
    )


def _perturbed(
    value: float,
    distribution: BaseDistribution,
    settings: PopulationSettings,
    rng: np.random.Generator,
) -> float:
    if rng.random() < settings.resample_chance:
        return _drawn(distribution, rng)
    if isinstance(distribution, FloatDistribution):
        return _within(value * float(rng.choice(settings.factors)), distribution)
    choices = _choices(distribution)
    at = min(bisect.bisect_left(choices, value), len(choices) - 1)
    neighbours = [place for place in (at - 1, at + 1) if 0 <= place < len(choices)]
    return float(choices[rng.choice(neighbours or [at])])


def _within(value: float, distribution: FloatDistribution) -> float:
    """Rounded, so that a recipe can be read and another machine's last digit cannot matter."""
    return min(max(float(f"{value:.6g}"), distribution.low), distribution.high)


def _choices(distribution: BaseDistribution) -> Sequence[float]:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1, distribution.step)
    assert isinstance(distribution, CategoricalDistribution)
    return sorted({float(str(choice)) for choice in distribution.choices})
