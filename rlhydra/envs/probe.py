"""Tries the environment before any process starts: its spaces, and how it behaves when stepped."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rlhydra.config.catalogue import agents_for
from rlhydra.config.network_checks import SIDES
from rlhydra.config.schema import Config, Env
from rlhydra.envs.curriculum import final_levels, levels_at
from rlhydra.envs.goals import HINDSIGHT_BUFFER
from rlhydra.envs.hazards import Hazard, idle_time_limits, in_wrappers
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.factory import old_api
from rlhydra.envs.portable.infos import extra_in
from rlhydra.envs.portable.inspection import (
    agents_of,
    apply_levels,
    has_method,
    notices,
    shortest_time_limit,
)
from rlhydra.envs.portable.masks import MASK, mask_of
from rlhydra.envs.portable.randomness import OwnRandomness
from rlhydra.envs.spaces import STATE, Spaces, image_axes
from rlhydra.envs.team_spaces import team_spaces
from rlhydra.envs.trial_episodes import OWN_PROCESS, TrialEpisodes, random_steps
from rlhydra.errors import ConfigError, EnvError, EnvLostError

_SIGNS_OF_THE_OLD_API = {
    "(expected 5, got 4)": "its step returns four values",
    "reset() must return": "its reset returns no info",
    "reset() got an unexpected keyword argument": "its reset takes no seed or options",
}


class EnvReport(NamedTuple):
    spaces: Spaces
    warnings: list[str]  # of what weakens a result
    notices: list[str]
    packages: dict[str, str]  # of env.python


def time_limit(settings: Env) -> int | None:
    with closing(open_instance(settings, evaluation=False)) as instance:
        limit = instance.call(shortest_time_limit)
    return limit and -(-limit // settings.action_repeat)


def require_effective_time_limits(settings: Env) -> None:
    """For wrappers that are typed for one evaluation, which no `allow` covers."""
    with closing(open_instance(settings, evaluation=True)) as instance:
        for hazard in idle_time_limits(instance):
            raise ConfigError(f"{hazard.problem} {hazard.cure}")


def probe(config: Config) -> Spaces:
    """The spaces alone, as this config's agent sees them."""
    with closing(open_instance(config.env, evaluation=False)) as instance:
        spaces = read_spaces(config, instance)
    return _with_extras(config, spaces)


def read_spaces(config: Config, instance: Any) -> Spaces:
    """May reset the instance."""
    instance.call(apply_levels, final_levels(config.env.curriculum))
    obeyed = config.env.action_masks and config.agent.traits.masks
    has_agents = instance.call(agents_of) is not None
    spaces = _of_agents(config, instance, obeyed) if has_agents else Spaces.of(instance)
    if (kind := spaces.action.kind) not in config.agent.traits.actions:
        raise ConfigError(
            f"agent={config.agent.name} cannot serve the {kind} actions of {config.env.name}; "
            f"these agents can: {', '.join(agents_for(kind))}"
        )
    source = _mask_source(config, instance, spaces) if obeyed and not has_agents else None
    return spaces.with_mask(source) if source else spaces


def _of_agents(config: Config, instance: Any, masks: bool) -> Spaces:
    given = {"dataset": config.has_dataset, "buffer=her": config.buffer.target == HINDSIGHT_BUFFER}
    if key := next((key for key, is_given in given.items() if is_given), None):
        raise ConfigError(f"{key}: does not go with several agents, which {config.env.name} has")
    keys = (key for side in SIDES for key in config.network.side(side).observes or ())
    spaces = team_spaces(instance, masks, any(key.split(".")[0] == STATE for key in keys))
    if spaces.mask and not config.agent.traits.masks and "discrete" in config.agent.traits.actions:
        raise ConfigError(
            f"agent={config.agent.name} ignores masks, so it cannot serve agents with unequal "
            "numbers of actions"
        )
    return spaces


def _declared(instance: Any) -> Any:
    """Equal for instances with equal spaces."""
    agents = instance.call(agents_of)
    return Spaces.of(instance) if agents is None else agents


def inspect_env(config: Config) -> EnvReport:
    """Refuses what can give a wrong number, unless `allow` names it. Then it is a warning."""
    settings = config.env
    warnings: list[str] = []

    def judge(hazards: Iterable[Hazard]) -> None:
        warnings.extend(hazard.refuse(config) for hazard in hazards)

    with closing(open_instance(settings, evaluation=False)) as first:
        spaces, plain = read_spaces(config, first), _declared(first)
        judge(_unobeyed_mask(config, first, spaces))
    if config.collects:  # or they come from the dataset
        spaces = _with_extras(config, spaces)
    with (
        closing(_further_instance(settings, False, spaces)) as one,
        # Beside it, as in a worker that trains and evaluates.
        closing(_further_instance(settings, True, spaces)) as evaluation,
    ):
        if _declared(evaluation) != plain:
            keys = ("eval_kwargs", "train_wrappers", "eval_wrappers")
            given = " and ".join(f"env.{key}" for key in keys if getattr(settings, key))
            raise ConfigError(f"{given or 'env'}: evaluation has other spaces than training")
        judge(wrapped := in_wrappers(one, False) + in_wrappers(evaluation, True))
        if settings.replayable:
            normalized = any(hazard.risk == "normalizing_wrapper" for hazard in wrapped)
            with _naming_the_old_api(settings), OwnRandomness(0).in_place():
                judge(_in_play(config, spaces, one, evaluation, replays=not normalized))
        else:
            warnings.append("env.replayable=false, so the result cannot be reproduced.")
        found = one.host.ask("packages") if settings.python else {}
        said = [*one.call(notices), *evaluation.call(notices), *_layouts(config, spaces)]
    packages = {f"env.python: {name}": found[name] for name in sorted(found)}
    return EnvReport(spaces, list(dict.fromkeys(warnings)), list(dict.fromkeys(said)), packages)


def _with_extras(config: Config, spaces: Spaces) -> Spaces:
    """No space declares an info, so its shapes are those of one step."""
    if not config.env.extras:
        return spaces
    with (
        closing(open_instance(config.env, False, spaces)) as instance,
        _naming_the_old_api(config.env),
    ):
        steps = random_steps(instance, spaces, 0, levels_at(config.env.curriculum, 0))
        turns = spaces.width // spaces.actions_per_step  # until an action has had its answer
        *_, (_, info, *_) = itertools.islice(steps, 1 + turns)
    try:
        return replace(
            spaces, extras={key: extra_in(info, key, 1).shape for key in config.env.extras}
        )
    except EnvError as error:
        raise ConfigError(str(error)) from None


def _in_play(
    config: Config, spaces: Spaces, one: Any, evaluation: Any, replays: bool
) -> Iterator[Hazard]:
    trials = TrialEpisodes(config, spaces)
    make = functools.partial(_further_instance, config.env, False, spaces)
    yield from trials.in_steps(steps := trials.first_steps(one))
    if replays:
        with closing(make()) as other:
            yield from trials.in_replays(steps, one, other, make)
    yield from trials.in_precision(steps, one)
    # If these are allowed, the run itself shows whether there is anything to warn of.
    if config.env.wrappers_for(evaluation=True) and "wrapped_score" not in config.allow:
        yield from trials.in_score(evaluation)
    if "absent_metric" not in config.allow:
        yield from trials.in_infos(one, evaluation)


def _further_instance(settings: Env, evaluation: bool, spaces: Spaces) -> Any:
    try:
        return open_instance(settings, evaluation, spaces)
    except Exception as error:
        if (
            isinstance(error, ConfigError | EnvLostError)
            or settings.own_process
            or (evaluation and settings.eval_kwargs)
        ):
            raise
        raise ConfigError(
            f"env: a second instance of {settings.name} cannot be made ({_last_words(error)}), and "
            f"evaluation needs its own. {OWN_PROCESS}."
        ) from None


def _last_words(error: Exception) -> str:
    """From another process, an error comes as its traceback."""
    return str(error).splitlines()[-1] if isinstance(error, EnvError) else repr(error)


def _mask_source(config: Config, instance: Any, spaces: Spaces) -> Any:
    if not spaces.action.counts:
        return None
    if spaces.agents:
        return team_spaces(instance, masks=True).mask
    sizes = [int(np.prod(leaf.shape)) for leaf in spaces.leaves if leaf.path[:1] == (MASK,)]
    source, size = "observation", sum(sizes)
    if not sizes:
        with _naming_the_old_api(config.env):
            _, info = instance.reset(0, {}, True)
        source = "info" if MASK in (info or ()) else "method"
        if source == "method" and not instance.call(has_method, "action_masks"):
            return None
        size = np.size(instance.call(mask_of, info, source))
    if size != (needed := sum(spaces.action.counts)):
        raise ConfigError(
            f"env: the action mask of {config.env.name} has {size} entries, and its actions have "
            f"{needed} choices. env.action_masks=false ignores it."
        )
    return source


def _unobeyed_mask(config: Config, instance: Any, spaces: Spaces) -> Iterator[Hazard]:
    agent = config.agent
    if (
        config.env.action_masks
        and not agent.traits.masks
        and _mask_source(config, instance, spaces)
    ):
        yield Hazard(
            "ignored_mask",
            f"{config.env.name} has an action mask, which agent={agent.name} ignores.",
            "Choose an agent that obeys masks, such as ppo, or set env.action_masks=false.",
        )


@contextmanager
def _naming_the_old_api(settings: Env) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, EnvError) as error:
        for words, sign in _SIGNS_OF_THE_OLD_API.items():
            if words in str(error):
                raise old_api(settings.name, sign) from None
        raise


def _layouts(config: Config, spaces: Spaces) -> Iterator[str]:
    layout, bounded = config.network.image_layout, not config.env.plain_bytes
    images = [leaf for leaf in spaces.leaves if leaf.is_image]
    if layout and not images:
        raise ConfigError(f"network.image_layout: {config.env.name} has no image")
    for leaf in [] if config.network.encoder else images:
        height, width = (leaf.shape[axis] for axis in image_axes(leaf.shape, layout, bounded) or ())
        low, high = (bounded and leaf.bounds) or (0, 255)
        yield (
            f"{leaf.name} {leaf.shape} is convolved as {height}x{width} pixels with "
            f"{int(np.prod(leaf.shape)) // (height * width)} channels, from {low} to {high}. "
            "network.image_layout chooses other axes."
        )
