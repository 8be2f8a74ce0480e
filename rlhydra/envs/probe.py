"""Tries the environment before any process starts: its spaces, and how it behaves when stepped."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlhydra.config.catalogue import agents_for
from rlhydra.config.schema import Config, Env
from rlhydra.envs.curriculum import apply_levels, final_levels, layers_of
from rlhydra.envs.factory import old_api
from rlhydra.envs.instance import mask_of
from rlhydra.envs.own_process import open_instance
from rlhydra.envs.spaces import MASK, Spaces, image_axes
from rlhydra.errors import ConfigError, EnvError

_STEPS = 20
_NORMALIZERS = {
    "NormalizeObservation": "agent.normalize_observations",
    "NormalizeReward": "agent.normalize_rewards",
}
_SIGNS_OF_THE_OLD_API = {
    "(expected 5, got 4)": "its step returns four values",
    "reset() must return": "its reset returns no info",
    "reset() got an unexpected keyword argument": "its reset takes no seed or options",
}
_OWN_PROCESS = "env.own_process=true gives each instance a process of its own"


class EnvReport(NamedTuple):
    spaces: Spaces
    warnings: list[str]  # of what weakens a result
    notices: list[str]


def time_limit(settings: Env) -> int | None:
    with closing(open_instance(settings, evaluation=False)) as instance:
        limit = instance.call(_time_limit)
    return limit and -(-limit // settings.action_repeat)


def probe(config: Config) -> Spaces:
    """The spaces alone, as this config's agent sees them."""
    with closing(open_instance(config.env, evaluation=False)) as instance:
        return read_spaces(config, instance)


def read_spaces(config: Config, instance: Any) -> Spaces:
    """May reset the instance."""
    spaces = instance.call(Spaces.of)
    if (kind := spaces.action.kind) not in config.agent.traits.actions:
        raise ConfigError(
            f"agent={config.agent.name} cannot serve the {kind} actions of {config.env.name}; "
            f"these agents can: {', '.join(agents_for(kind))}"
        )
    instance.call(apply_levels, final_levels(config.env.curriculum))
    obeyed = config.env.action_masks and config.agent.traits.masks
    source = _mask_source(config, instance, spaces) if obeyed else None
    return spaces.with_mask(source) if source else spaces


def inspect_env(config: Config) -> EnvReport:
    settings = config.env
    with ExitStack() as stack:
        with closing(open_instance(settings, evaluation=False)) as first:
            spaces, plain = read_spaces(config, first), first.call(Spaces.of)
            warnings = list(_unobeyed_mask(config, first, spaces))
        one = stack.enter_context(closing(_further_instance(settings, False, spaces)))
        # Beside it, as in a worker that trains and evaluates.
        with closing(_further_instance(settings, True, spaces)) as evaluation:
            if evaluation.call(Spaces.of) != plain:
                keys = ("eval_kwargs", "train_wrappers", "eval_wrappers")
                given = " and ".join(f"env.{key}" for key in keys if getattr(settings, key))
                raise ConfigError(f"{given or 'env'}: evaluation has other spaces than training")
            layers = one.call(_layers) | evaluation.call(_layers)
        warnings += [_normalizer_warning(name) for name in _NORMALIZERS if name in layers]
        if settings.replayable and not layers.keys() & _NORMALIZERS:
            other = stack.enter_context(closing(_further_instance(settings, False, spaces)))
            warnings += _replay_warnings(config, spaces, one, other)
        elif not settings.replayable:
            warnings.append("env.replayable=false, so the result cannot be reproduced.")
    notices = [*filter(None, layers.values()), *_layouts(config, spaces)]
    return EnvReport(spaces, warnings, notices)


def _further_instance(settings: Env, evaluation: bool, spaces: Spaces) -> Any:
    try:
        return open_instance(settings, evaluation, spaces)
    except Exception as error:
        if (
            isinstance(error, ConfigError)
            or settings.own_process
            or (evaluation and settings.eval_kwargs)
        ):
            raise
        raise ConfigError(
            f"env: a second instance of {settings.name} cannot be made ({error!r}), and "
            f"evaluation needs its own. {_OWN_PROCESS}."
        ) from None


def _mask_source(config: Config, instance: Any, spaces: Spaces) -> Any:
    if not spaces.action.counts:
        return None
    sizes = [int(np.prod(leaf.shape)) for leaf in spaces.leaves if leaf.path[:1] == (MASK,)]
    source, size = "observation", sum(sizes)
    if not sizes:
        with _naming_the_old_api(config.env):
            _, info = instance.reset(0, {}, True)
        source = "info" if MASK in (info or ()) else "method"
        if source == "method" and not instance.call(_has_mask_method):
            return None
        size = np.size(instance.call(mask_of, info, source))
    if size != (needed := sum(spaces.action.counts)):
        raise ConfigError(
            f"env: the action mask of {config.env.name} has {size} entries, and its actions have "
            f"{needed} choices. env.action_masks=false ignores it."
        )
    return source


def _unobeyed_mask(config: Config, instance: Any, spaces: Spaces) -> Iterator[str]:
    agent = config.agent
    if (
        config.env.action_masks
        and not agent.traits.masks
        and _mask_source(config, instance, spaces)
    ):
        yield f"{config.env.name} has an action mask, which agent={agent.name} ignores."


def _replay_warnings(config: Config, spaces: Spaces, one: Any, other: Any) -> Iterator[str]:
    """Plays the start of an episode alone, again, in another instance, and beside that one."""
    name, levels = config.env.name, final_levels(config.env.curriculum)

    def steps(instance: Any, seed: int) -> Iterator[list[Any]]:
        rng = np.random.default_rng(seed)
        leaves = spaces.split(instance.reset(seed, levels, True)[0])
        yield leaves
        for _ in range(_STEPS):
            action = spaces.action.sample(rng, 1, spaces.allowed([x[None] for x in leaves]))
            observation, *outcome, _ = instance.step(spaces.action.to_env(action)[0])
            leaves = spaces.split(observation)
            yield [*leaves, *outcome]
            if any(outcome[1:]):
                return

    def played(instance: Any, beside: Iterator[Any] | None = None) -> list[list[Any]] | None:
        """None if a wrapper went on with the last game instead of starting afresh."""
        record = []
        for values in steps(instance, 0):
            record.append(values)
            next(beside or iter(()), None)
        return record if instance.game().episodes == 1 else None

    with _naming_the_old_api(config.env):
        once, elsewhere, again = played(one), played(other), played(one)
    yield from _beyond_bounds(spaces, once or [])
    step, alike = _first_difference(once, again), _first_difference(once, elsewhere) is None
    if step is None and again:
        step = _first_difference(once, played(one, beside=steps(other, 2)))
        if step is not None:  # which may also be the wear of three episodes, so a new one decides
            with closing(_further_instance(config.env, False, spaces)) as new:
                if _first_difference(once, played(new, beside=steps(other, 2))) is not None:
                    raise _shared_state(config.env)
    if step is not None:
        yield (
            f"{name} cannot be replayed: the same seed and actions gave another episode, from step "
            f"{step} on. So the result may not be reproducible. Draw from self.np_random, and keep "
            "nothing from one episode to the next."
        )
    elif not alike:
        yield (
            f"Instances of {name} differ, so evaluation has another task than training. Give any "
            "generator in its constructor a fixed seed."
        )


def _shared_state(settings: Env) -> ConfigError:
    where = "a file or a server" if settings.own_process else f"a module. {_OWN_PROCESS}"
    return ConfigError(
        f"env: stepping one instance of {settings.name} changes another, through {where}."
    )


def _first_difference(ours: list[list[Any]] | None, theirs: list[list[Any]] | None) -> int | None:
    if ours is None or theirs is None:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    # By their bytes, so that a NaN equals itself; it is reported once the run meets it.
    return next((at for at, (a, b) in pairs if list(map(_bytes, a)) != list(map(_bytes, b))), None)


def _bytes(value: Any) -> bytes:
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()


def _beyond_bounds(spaces: Spaces, record: list[list[Any]]) -> Iterator[str]:
    for at, leaf in enumerate(spaces.leaves):
        most = max((values[at].max(initial=0) for values in record), default=0)
        if leaf.is_image and leaf.bounds and most > leaf.bounds[1]:
            yield f"{leaf.name} reaches {most}, but is scaled by its bound of {leaf.bounds[1]}."


@contextmanager
def _naming_the_old_api(settings: Env) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, EnvError) as error:
        for words, sign in _SIGNS_OF_THE_OLD_API.items():
            if words in str(error):
                raise old_api(settings, sign) from None
        raise


def _normalizer_warning(name: str) -> str:
    return (
        f"{name} keeps statistics that are neither saved, exported nor shared with evaluation. "
        f"Leave it out, and set {_NORMALIZERS[name]}=true."
    )


def _layouts(config: Config, spaces: Spaces) -> Iterator[str]:
    layout = config.network.image_layout or ("format 1" if config.env.plain_bytes else None)
    images = [leaf for leaf in spaces.leaves if leaf.is_image]
    if config.network.image_layout and not images:
        raise ConfigError(f"network.image_layout: {config.env.name} has no image")
    for leaf in [] if config.network.encoder else images:
        height, width = (leaf.shape[axis] for axis in image_axes(leaf.shape, layout) or ())
        low, high = (not config.env.plain_bytes and leaf.bounds) or (0, 255)
        yield (
            f"{leaf.name} {leaf.shape} is convolved as {height}x{width} pixels with "
            f"{int(np.prod(leaf.shape)) // (height * width)} channels, from {low} to {high}. "
            "network.image_layout chooses other axes."
        )


def _time_limit(env: gymnasium.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


def _has_mask_method(env: gymnasium.Env) -> bool:
    return env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def _layers(env: gymnasium.Env) -> dict[str, str | None]:
    """The names of its layers' classes and their bases, with any notice of our own wrappers."""
    kinds = (kind for layer in layers_of(env) for kind in inspect.getmro(type(layer)))
    return {k.__name__: vars(k).get("notice") if "rlhydra" in k.__module__ else None for k in kinds}
