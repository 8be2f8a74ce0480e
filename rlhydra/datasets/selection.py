"""From a table to what a run trains on: checked against its spaces, then subset and split."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config, Dataset
from rlhydra.datasets.origin import differences, origin_of
from rlhydra.datasets.reading import read_table
from rlhydra.datasets.table import CHUNK_ROWS, DatasetError, Table
from rlhydra.envs.actions import Continuous, Discrete
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.inspection import default_arguments
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.seeding import stream
from rlhydra.system.precision import entry_name, float32_step, may_be_lost

_MAX_CHOICES = 100_000
_ROWS_FOR_PRECISION = 10_000
_ANT = (
    ". D4RL's Ant has the 6 contact forces of the world's body, which Ant-v5 leaves out; "
    "use env.id=Ant-v4 env.kwargs.use_contact_forces=true"
)
_ROUNDING = 1e-5  # of half the action range
_CLONING = "rlhydra.agents.bc.Bc"  # it reads no next observation


@dataclass(frozen=True)
class Selection:
    table: Table
    spaces: Spaces
    training: np.ndarray  # rows
    validation: np.ndarray
    warnings: list[str]


def select(config: Config, env_spaces: Spaces | None, time_limit: int | None) -> Selection:
    settings = config.dataset
    table = read_table(settings, time_limit, config.env.extras)
    _check_finite(table)
    spaces = env_spaces or table.spaces or _spaces_from_values(table, settings.discrete_actions)
    if (kind := spaces.action.kind) not in config.agent.traits.actions:
        raise DatasetError(
            table.path,
            f"has {kind} actions, which agent={config.agent.name} cannot serve; of the offline "
            "agents, bc takes discrete ones",
        )
    _check_observations(table, spaces)
    spaces = _with_extras(table, spaces)
    warnings = list(_mismatches(config, table, env_spaces)) if env_spaces else []
    warnings += _lost_precision(config, table, spaces)
    _fit_actions(table, spaces, settings.clip_actions)
    if table.guessed_ends and config.agent.target != _CLONING:
        raise DatasetError(
            table.path,
            "has neither timeouts nor next_observations, so a transition could join two episodes. "
            "Set dataset.max_episode_steps to the time limit that it was logged with"
            + (f" (the environment's is {time_limit})" if time_limit else "")
            + f", or to {len(table.reward) + 1} if there was none",
        )
    seed = config.seed if settings.use_run_seed else 0
    rows = _subset(table, settings, seed)
    held_out = np.zeros(len(rows), bool)
    if settings.validation_share:
        episodes = table.episodes()[rows]
        names = np.unique(episodes)
        count = max(1, round(settings.validation_share * len(names)))
        if count >= len(names):
            raise DatasetError(
                table.path, f"dataset.validation_share takes all {len(names)} episodes"
            )
        held_out = np.isin(episodes, stream(seed, "validation").permutation(names)[:count])
    return Selection(table, spaces, rows[~held_out], rows[held_out], warnings)


def _mismatches(config: Config, table: Table, spaces: Spaces) -> Iterator[str]:
    """Refuses data from another task than the run's. Yields warnings if that is allowed."""
    if table.origin:
        with closing(open_instance(config.env, evaluation=False)) as instance:
            ours, defaults = origin_of(instance, config.env), instance.call(default_arguments)
        # A time limit changes no transition, but it does change the reference returns.
        with_limit = table.reference_returns is not None
        if found := differences(table.origin, ours, defaults, with_limit, config.redact):
            yield refuse_unless_allowed(
                config,
                "dataset_mismatch",
                f"Dataset {table.path}: was made in another environment: {'; '.join(found)}.",
                "Make env the same. To test on another task, use env.eval_kwargs.",
            )
    elif isinstance(spaces.action, Continuous) and _seem_rescaled(table.action, spaces.action):
        yield refuse_unless_allowed(
            config,
            "dataset_mismatch",
            f"Dataset {table.path}: its actions fill [-1, 1], and the environment's bounds are "
            "wider. They seem to be rescaled, as in Stable-Baselines3's replay.",
            "Store them in the environment's units, or add RescaleAction to env.wrappers.",
        )


def _seem_rescaled(actions: np.ndarray, space: Continuous) -> bool:
    reach = np.array([-actions.min(), actions.max()])
    wider = np.abs(space.bounds).max() > 1 + _ROUNDING
    return bool(wider and reach.min() > 0.99 and reach.max() <= 1 + _ROUNDING)


def _subset(table: Table, settings: Dataset, seed: int) -> np.ndarray:
    rows = np.flatnonzero(table.usable)
    if not len(rows):
        raise DatasetError(table.path, "holds no whole transition")
    if (settings.n_train or 0) > len(rows):
        raise DatasetError(
            table.path,
            f"has {len(rows)} transitions, fewer than dataset.n_train={settings.n_train}",
        )
    if block := settings.shuffle_steps:
        blocks = rows[: len(rows) // block * block].reshape(-1, block)
        blocks[:] = blocks[np.random.RandomState(seed % 2**32).permutation(len(blocks))]
    return rows[: settings.n_train]


def _check_finite(table: Table) -> None:
    columns = {"observations": table.observation, "next observations": table.next_observation or []}
    columns |= {f"the infos {key}": [array] for key, array in table.extras.items()}
    for name, arrays in (columns | {"actions": [table.action], "rewards": [table.reward]}).items():
        for array in arrays:
            for at in range(0, len(array), CHUNK_ROWS):
                if not (finite := np.isfinite(array[at : at + CHUNK_ROWS])).all():
                    row = at + np.argwhere(~finite)[0, 0]
                    place = f"row {row}, episode {table.episodes()[row]}"
                    raise DatasetError(table.path, f"{name} hold NaN or infinity in {place}")


def _lost_precision(config: Config, table: Table, spaces: Spaces) -> Iterator[str]:
    rows = np.flatnonzero(table.usable)
    rows = rows[:: max(1, len(rows) // _ROWS_FOR_PRECISION)]
    leaves = zip(spaces.leaves, table.observation, strict=True)
    columns = {leaf.name: values for leaf, values in leaves if leaf.dtype == "float32"}
    for name, values in (columns | {"the reward": table.reward}).items() if len(rows) else ():
        low, high = np.array(values[rows].min(0)), np.array(values[rows].max(0))
        for at in np.flatnonzero(may_be_lost(low, high))[:1]:
            yield refuse_unless_allowed(
                config,
                "lost_in_float32",
                f"Dataset {table.path}: {entry_name(name, high.shape, at)} is about "
                f"{high.flat[at]:.6g} throughout. It is read as float32, whose steps are "
                f"{float32_step(high.flat[at]):.3g} there, so any finer variation is lost.",
                "Store it without its offset.",
            )


def _spaces_from_values(table: Table, discrete: bool | None) -> Spaces:
    """Actions are taken to lie in [-1, 1] if they all do, and else between their extremes."""
    [observation] = table.observation
    actions = table.action.reshape(len(table.action), -1)
    low, high = actions.min(0), actions.max(0)
    brightest = int(observation.max(initial=1)) if observation.dtype == np.uint8 else 255
    bounds = None if brightest == 255 else (0, brightest)
    leaves = (Leaf((), observation.shape[1:], observation.dtype.name, bounds=bounds),)
    if table.integer_actions if discrete is None else discrete:
        if actions.shape[1] != 1 or high[0] - low[0] > _MAX_CHOICES:
            raise DatasetError(
                table.path,
                f"its actions are integers, but not one of up to {_MAX_CHOICES:,} choices in each "
                "row; dataset.discrete_actions=false takes them as continuous",
            )
        start = min(0, int(low[0]))
        return Spaces(leaves, Discrete(int(high[0]) - start + 1, start))
    if max(-low.min(), high.max()) <= 1 + _ROUNDING:
        low, high = -np.ones_like(low), np.ones_like(high)
    action = Continuous(
        table.action.shape[1:], "float32", tuple(low.tolist()), tuple(high.tolist())
    )
    return Spaces(leaves, action)


def _check_observations(table: Table, spaces: Spaces) -> None:
    if spaces.mask_is_apart:
        raise DatasetError(
            table.path,
            "holds no action masks, which the environment gives beside its observations. Make the "
            "mask part of the observation, or set env.action_masks=false",
        )
    paths = [leaf.path for leaf in table.spaces.leaves] if table.spaces else [()]
    found = {path: array.shape[1:] for path, array in zip(paths, table.observation, strict=True)}
    wanted = {leaf.path: leaf.shape for leaf in spaces.leaves}
    if found != wanted:
        ours, theirs = (shapes.get((), shapes) for shapes in (found, wanted))
        raise DatasetError(
            table.path,
            f"observations have the shape {ours}, the environment's {theirs}"
            + (_ANT if (ours, theirs) == ((111,), (105,)) else ""),
        )
    for leaf, array in zip(spaces.leaves, table.observation, strict=True):
        if leaf.dtype == "uint8" and array.dtype != np.uint8:
            raise DatasetError(table.path, f"{leaf.name} is not uint8, as the environment's is")


def _with_extras(table: Table, spaces: Spaces) -> Spaces:
    shapes = {key: array.shape[1:] for key, array in table.extras.items()}
    for key, shape in spaces.extras.items():
        if shapes[key] != shape:
            raise DatasetError(
                table.path, f"its info {key} has the shape {shapes[key]}, the environment's {shape}"
            )
    return replace(spaces, extras=shapes)


def _fit_actions(table: Table, spaces: Spaces, clip_actions: bool) -> None:
    if isinstance(space := spaces.action, Discrete):
        _check_choices(table, space)
    elif isinstance(space, Continuous):
        _check_bounds(table, space, clip_actions)
    else:
        raise DatasetError(table.path, "its actions must be one Box or one Discrete")


def _check_choices(table: Table, space: Discrete) -> None:
    if table.action.shape[1:] not in ((), (1,)):
        raise DatasetError(table.path, f"actions have the shape {table.action.shape[1:]}, not ()")
    table.action = table.action.ravel()
    choices = range(space.start, space.start + space.count)
    if len(odd := np.flatnonzero(table.usable & ~np.isin(table.action, choices))):
        raise DatasetError(
            table.path, f"the action in row {odd[0]} is {table.action[odd[0]]:g}, not in {choices}"
        )


def _check_bounds(table: Table, space: Continuous, clip_actions: bool) -> None:
    if (shape := table.action.shape[1:]) != space.shape and (shape, space.shape) != ((), (1,)):
        raise DatasetError(
            table.path, f"actions have the shape {shape}, the environment's {space.shape}"
        )
    table.action = table.action.reshape(len(table.action), -1)
    low, high = space.bounds
    slack = _ROUNDING * (high - low) / 2
    for at in range(0, 0 if clip_actions else len(table.action), CHUNK_ROWS):
        piece = table.action[at : at + CHUNK_ROWS]
        usable = table.usable[at : at + CHUNK_ROWS, None]
        outside = usable & ((piece < low - slack) | (piece > high + slack))
        if outside.any():
            row, axis = np.argwhere(outside)[0]
            raise DatasetError(
                table.path,
                f"the action in row {at + row} is {piece[row, axis]:g} on axis {axis}, "
                f"out of bounds [{low[axis]:g}, {high[axis]:g}]; "
                "dataset.clip_actions=true clips such actions",
            )
