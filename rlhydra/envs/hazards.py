"""What about an environment can give a wrong number: each cause with its cure."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config, Env, Risk
from rlhydra.envs.portable.inspection import running_normalizers, training_tricks
from rlhydra.envs.portable.wrappers import (
    time_limits,
)
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError, WorkerError

_NORMALIZERS = {
    "NormalizeObservation": "agent.normalize_observations",
    "NormalizeReward": "agent.normalize_rewards",
}


class RefusedMidRunError(ConfigError, WorkerError):
    """The learner's state is sound, so it saves, and a resume with the key goes on from there."""


class Hazard(NamedTuple):
    risk: Risk
    problem: str
    cure: str

    def refuse(self, config: Config) -> str:
        """If the config allows it, returns the warning for the run to keep."""
        return refuse_unless_allowed(config, *self)

    def refuse_mid_run(self, config: Config) -> str:
        try:
            return self.refuse(config)
        except ConfigError as error:
            raise RefusedMidRunError(str(error)) from None


WRAPPED_SCORE = Hazard(
    "wrapped_score",
    "A wrapper changes the reward or ends episodes early in evaluation, so eval/return is not the "
    "environment's own score; eval/raw_return is.",
    "Move it to env.train_wrappers, which apply in training only.",
)


def in_wrappers(instance: Any, evaluation: bool) -> list[Hazard]:
    """Of the environment as it was made, so also of wrappers that its `_target_` put on."""
    tricks = _training_tricks(instance) if evaluation else ()
    return [*_normalizers(instance), *idle_time_limits(instance), *tricks]


def idle_time_limits(instance: Any) -> list[Hazard]:
    limits = instance.call(time_limits)
    return [
        Hazard(
            "idle_time_limit",
            f"A TimeLimit of {limit} steps has no effect, because one beneath it ends episodes "
            f"after {min(limits[:at])}.",
            "Leave the wrapper out, and give gymnasium.make the limit that you want, as "
            f"env.kwargs.max_episode_steps={limit} does. A wrapper's limit counts actions, each "
            "of which lasts env.action_repeat steps.",
        )
        for at, limit in enumerate(limits)
        if at and limit > min(limits[:at])
    ]


def images_beyond_bounds(
    settings: Env, spaces: Spaces, observations: Sequence[Sequence[np.ndarray]]
) -> Iterator[Hazard]:
    """Each of the `observations` has an array for each leaf, of one step or of many."""
    for at, leaf in enumerate(() if settings.plain_bytes else spaces.leaves):
        if not (leaf.bounds and leaf.is_image and observations):
            continue
        low, high = leaf.bounds
        least = min(arrays[at].min(initial=low) for arrays in observations)
        most = max(arrays[at].max(initial=high) for arrays in observations)
        if least < low or most > high:
            yield Hazard(
                "image_bounds",
                f"{leaf.name} leaves its bounds of {low} and {high}, by which it is scaled.",
                f"It reaches {most if most > high else least}, so declare its real bounds.",
            )


def _normalizers(instance: Any) -> Iterator[Hazard]:
    for name in instance.call(running_normalizers, list(_NORMALIZERS)):
        yield Hazard(
            "normalizing_wrapper",
            f"{name} keeps statistics that are neither saved, exported nor shared with evaluation.",
            f"Leave it out, and set {_NORMALIZERS[name]}=true.",
        )


def _training_tricks(instance: Any) -> Iterator[Hazard]:
    for name in instance.call(training_tricks):
        yield Hazard(
            "wrapped_score",
            f"The environment comes with {name}, which clips rewards or ends episodes at a lost "
            "life. So eval/return is not the game's own score.",
            "Leave that to a wrapper in env.train_wrappers, which apply in training only.",
        )
