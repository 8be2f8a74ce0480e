"""What about an environment can give a wrong number: each cause with its cure."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config, Env, Risk
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.wrappers import GameMonitor, everything_in, has_class, layers_of, time_limits
from rlhydra.errors import ConfigError, WorkerError

_NORMALIZERS = {
    "NormalizeObservation": "agent.normalize_observations",
    "NormalizeReward": "agent.normalize_rewards",
}
_TRAINING_TRICKS = ("ClipReward", "ClipRewardEnv", "EpisodicLife", "EpisodicLifeEnv")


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


def in_wrappers(env: Any, evaluation: bool) -> list[Hazard]:
    """Of the environment as it was made, so also of wrappers that its `_target_` put on."""
    tricks = _training_tricks(env) if evaluation else ()
    return [*_normalizers(env), *idle_time_limits(env), *tricks]


def idle_time_limits(env: Any) -> list[Hazard]:
    limits = time_limits(env)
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


def _normalizers(env: Any) -> Iterator[Hazard]:
    for layer in everything_in(env):
        for name, key in _NORMALIZERS.items():
            # Frozen statistics are the same in every instance, like any other constant.
            if has_class(layer, name) and getattr(layer, "update_running_mean", True):
                yield Hazard(
                    "normalizing_wrapper",
                    f"{name} keeps statistics that are neither saved, exported nor shared with "
                    "evaluation.",
                    f"Leave it out, and set {key}=true.",
                )


def _training_tricks(env: Any) -> Iterator[Hazard]:
    """Only those beneath the config's wrappers, where the game's own score cannot be seen."""
    base = next((layer for layer in layers_of(env) if isinstance(layer, GameMonitor)), env)
    for layer in layers_of(base):
        if has_class(layer, *_TRAINING_TRICKS) or vars(layer).get("terminal_on_life_loss"):
            yield Hazard(
                "wrapped_score",
                f"The environment comes with {type(layer).__name__}, which clips rewards or ends "
                "episodes at a lost life. So eval/return is not the game's own score.",
                "Leave that to a wrapper in env.train_wrappers, which apply in training only.",
            )
