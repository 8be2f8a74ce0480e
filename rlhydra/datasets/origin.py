"""The environment that a dataset was made in, and how it differs from a run's."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import msgspec
import numpy as np

from rlhydra.config.schema import Env, Redact
from rlhydra.envs.portable.inspection import as_in_json, registration_of, spaces_of
from rlhydra.envs.portable.nests import parts_of
from rlhydra.redaction import MASK, masked, masked_text

_FOR_WATCHING = ("render_mode", "disable_env_checker")
_PASSIVE_WRAPPERS = (
    "DataCollector",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
)
_UNBOUNDED = 1e30  # Gymnasium has written both infinity and the largest float for it


class Wrapper(msgspec.Struct):
    name: str
    kwargs: dict[str, Any] | None = None  # None if it does not record them


class EnvRecipe(msgspec.Struct):
    """How an environment is made. It reads Gymnasium's `EnvSpec` as JSON, and runs none of it."""

    id: str
    kwargs: dict[str, Any] = {}
    additional_wrappers: list[Wrapper] = []
    max_episode_steps: int | None = None
    action_repeat: int | None = None  # None in a dataset that does not say


class Origin(NamedTuple):
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    recipes: list[EnvRecipe]  # Minari may name one more, for evaluation


def origin_of(instance: Any, settings: Env) -> Origin:
    if registration := instance.call(registration_of):
        recipe = msgspec.convert(registration, EnvRecipe)
    else:
        given = map(dict, settings.wrappers_for(evaluation=False).values())
        wrappers = [Wrapper(keys.pop("_target_").rpartition(".")[2], keys) for keys in given]
        recipe = EnvRecipe(
            str(settings.id or settings.target), as_in_json(settings.kwargs), wrappers
        )
    recipe.action_repeat = settings.action_repeat
    observations, actions = instance.call(spaces_of)
    return Origin(observations, actions, [recipe])


def without_secrets(spec: Mapping[str, Any], redact: Redact) -> dict[str, Any]:
    """For a recipe or an `EnvSpec` as plain values. A made environment holds the real secrets."""

    def in_text(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: in_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(in_text, value))
        return masked_text(value) if isinstance(value, str) else value

    return in_text(masked({"redact": msgspec.to_builtins(redact), "env": spec})["env"])


def differences(
    data: Origin, ours: Origin, defaults: Mapping[str, Any], with_limit: bool, redact: Redact
) -> list[str]:
    """Each as `what is THEIRS in the dataset and OURS here`."""
    own, *theirs = (
        msgspec.convert(without_secrets(msgspec.to_builtins(recipe), redact), EnvRecipe)
        for recipe in (*ours.recipes, *data.recipes)
    )
    by_recipe = [list(_recipe_differences(one, own, defaults, with_limit)) for one in theirs]
    found = [
        *_space_differences("the action", data.action_space, ours.action_space),
        *_space_differences("the observation", data.observation_space, ours.observation_space),
        *min(by_recipe, key=len, default=[]),
    ]
    return [f"{what} is {there} in the dataset and {here} here" for what, there, here in found]


def _space_differences(
    name: str, theirs: gymnasium.Space, ours: gymnasium.Space
) -> Iterator[tuple[str, Any, Any]]:
    for (path, one), (_, other) in zip(parts_of(theirs), parts_of(ours), strict=False):
        same = one == other
        if isinstance(one, gymnasium.spaces.Box) and isinstance(other, gymnasium.spaces.Box):
            bounds = (np.array([box.low, box.high], float) for box in (one, other))
            first, second = (both.clip(-_UNBOUNDED, _UNBOUNDED) for both in bounds)
            same = first.shape == second.shape and np.allclose(first, second, rtol=1e-4)
        if not same:
            yield name + "".join(f"[{key!r}]" for key in path), one, other


def _recipe_differences(
    theirs: EnvRecipe, ours: EnvRecipe, defaults: Mapping[str, Any], with_limit: bool
) -> Iterator[tuple[str, Any, Any]]:
    if theirs.id != ours.id:
        yield "the environment", theirs.id, ours.id
        return
    given = ({**defaults, **recipe.kwargs} for recipe in (theirs, ours))
    yield from _argument_differences("env.kwargs", *given)
    wrappers = [
        [one for one in recipe.additional_wrappers if one.name not in _PASSIVE_WRAPPERS]
        for recipe in (theirs, ours)
    ]
    names = [[one.name for one in some] for some in wrappers]
    if names[0] != names[1]:
        yield "env.wrappers", names[0], names[1]
    else:
        for one, other in zip(*wrappers, strict=True):
            if one.kwargs is not None and other.kwargs is not None:
                yield from _argument_differences(one.name, one.kwargs, other.kwargs)
    if theirs.action_repeat not in (None, ours.action_repeat):
        yield "env.action_repeat", theirs.action_repeat, ours.action_repeat
    if with_limit and theirs.max_episode_steps != ours.max_episode_steps:
        yield "env.kwargs.max_episode_steps", theirs.max_episode_steps, ours.max_episode_steps


def _argument_differences(
    owner: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    for key in sorted({*theirs, *ours} - {*_FOR_WATCHING}):
        one, other = theirs.get(key, "unset"), ours.get(key, "unset")
        if isinstance(one, dict) and isinstance(other, dict):
            yield from _argument_differences(f"{owner}.{key}", one, other)
        elif one != other and MASK not in f"{one}{other}":  # a secret is no part of the task
            yield f"{owner}.{key}", one, other
