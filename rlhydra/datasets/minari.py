"""Minari datasets.

Minari 0.5.3 writes bytes as JPEG by one rule and reads them by another, and earlier versions stored
them raw. So observations are read and written here, and only the rest through its storage.
"""

import io
import json
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import h5py
import minari
import msgspec
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.dataset.minari_storage import MinariStorage, is_image_space
from minari.serialization import deserialize_space
from PIL import Image

from rlhydra.config.schema import Redact
from rlhydra.datasets.origin import EnvRecipe, Origin, without_secrets
from rlhydra.datasets.table import DatasetError, Table, arrays_in, name_of_info, require_free_memory
from rlhydra.envs.actions import Composite
from rlhydra.envs.portable.inspection import spaces_of, whole_spec
from rlhydra.envs.portable.nests import parts_of
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.errors import ConfigError
from rlhydra.redaction import masked_text

_MAX_NAMED = 5
_RECIPE = "rlhydra_env"  # in the metadata, since env_spec may be missing and knows no action_repeat
log = logging.getLogger(__name__)


class Episode(NamedTuple):
    observation: list[np.ndarray]  # one more than there are actions
    action: np.ndarray
    reward: np.ndarray
    terminated: bool
    extras: Mapping[str, np.ndarray] = {}  # by the keys of env.extras


class EnvDescription(NamedTuple):
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    spec: dict[str, Any] | None  # Gymnasium's, as plain values


def describe(instance: Any) -> EnvDescription:
    observations, actions = instance.call(spaces_of)
    return EnvDescription(observations, actions, instance.call(whole_spec))


def folder_of(dataset_id: str) -> Path:
    return Path(
        os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"), dataset_id
    ).expanduser()


def read_minari(data: Path, extras: Sequence[str] = ()) -> Table:
    """`data` is the folder with metadata.json."""
    metadata = json.loads((data / "metadata.json").read_bytes())
    # Without its spaces, Minari would import and run whatever the dataset's env_spec names.
    if missing := {"observation_space", "action_space"} - metadata.keys():
        raise DatasetError(data, f"metadata.json lacks {', '.join(sorted(missing))}")
    if metadata.get("data_format") != "hdf5":
        raise DatasetError(
            data, f"has the data_format {metadata.get('data_format')}; only hdf5 is read"
        )
    origin = _origin(metadata)
    spaces = Spaces.between(origin.observation_space, origin.action_space)
    with h5py.File(data / "main_data.hdf5", "r", locking=False) as file:
        lengths = [len(file[f"episode_{index}/actions"]) for index in range(len(file))]
    if not sum(lengths):
        raise DatasetError(data, "holds no transitions")
    table = _blank_table(data, spaces, sum(lengths) + len(lengths))
    table.origin = origin
    if {"ref_min_score", "ref_max_score"} <= metadata.keys():
        table.reference_returns = (metadata["ref_min_score"], metadata["ref_max_score"])
    at, short = 0, []
    for episode in _episodes(data, spaces, extras):
        if not _fill(table, spaces, at, episode):
            short.append(str(episode["id"]))
        _fill_extras(table, at, episode)
        at += len(episode["actions"]) + 1
    if short:
        log.warning(
            "Dataset %s: no final observation in episode %s%s. The last step of each is left out, "
            "unless it is a termination.",
            data,
            ", ".join(short[:_MAX_NAMED]),
            f" and {len(short) - _MAX_NAMED} more" if len(short) > _MAX_NAMED else "",
        )
    return table


def _origin(metadata: dict[str, Any]) -> Origin:
    keys = (_RECIPE if _RECIPE in metadata else "env_spec", "eval_env_spec")
    recipes = [json.loads(text) for key in keys if (text := metadata.get(key))]
    return Origin(
        deserialize_space(metadata["observation_space"]),
        deserialize_space(metadata["action_space"]),
        msgspec.convert(recipes, list[EnvRecipe]),
    )


def _blank_table(path: Path, spaces: Spaces, rows: int) -> Table:
    """Each episode has a row more than steps, for its final observation."""
    if isinstance(spaces.action, Composite):
        raise DatasetError(path, "its actions must be one Box or one Discrete")
    action_shape = getattr(spaces.action, "shape", ())
    require_free_memory(path, rows * (spaces.observation_bytes + spaces.action_bytes + 8))
    return Table(
        path,
        observation=[np.zeros((rows, *leaf.shape), leaf.dtype) for leaf in spaces.leaves],
        action=np.zeros((rows, *action_shape), np.float32),
        reward=np.zeros(rows, np.float32),
        terminated=np.zeros(rows, bool),
        last=np.ones(rows, bool),
        usable=np.zeros(rows, bool),
        has_successor=np.zeros(rows, bool),
        spaces=spaces,
    )


def _fill(table: Table, spaces: Spaces, at: int, episode: dict[str, Any]) -> bool:
    """Returns whether the episode had its final observation."""
    steps = len(episode["actions"])
    leaves = episode["observations"]
    seen = len(leaves[0])
    shapes = [(leaf, (seen, *spec.shape)) for leaf, spec in zip(leaves, spaces.leaves, strict=True)]
    shapes.append((episode["actions"], (steps, *table.action.shape[1:])))
    sizes = {np.size(episode[key]) for key in ("rewards", "terminations")}
    if seen not in (steps, steps + 1) or sizes != {steps} or any(a.shape != s for a, s in shapes):
        raise DatasetError(
            table.path,
            f"episode {episode['id']} has unequal lengths or shapes: "
            f"observations {leaves[0].shape}, "
            f"actions {episode['actions'].shape}, rewards {episode['rewards'].shape}, "
            f"terminations {episode['terminations'].shape}",
        )
    if not steps:
        return True
    for column, leaf in zip(table.observation, leaves, strict=True):
        column[at : at + seen] = leaf
    rows = slice(at, at + steps)
    table.action[rows], table.reward[rows] = episode["actions"], np.ravel(episode["rewards"])
    table.terminated[rows] = np.ravel(episode["terminations"])
    usable = steps if table.terminated[at + steps - 1] else seen - 1
    table.usable[at : at + usable] = True
    table.last[at : at + max(0, usable - 1)] = False
    assert table.has_successor is not None
    table.has_successor[at : at + seen - 1] = True
    return seen > steps


def _fill_extras(table: Table, at: int, episode: dict[str, Any]) -> None:
    """Minari's first info is that of the reset."""
    steps = len(episode["actions"])
    for key, rows in episode["infos"].items():
        if key not in table.extras:
            require_free_memory(table.path, 4 * len(table.reward) * math.prod(rows.shape[1:]))
            table.extras[key] = np.zeros((len(table.reward), *rows.shape[1:]), np.float32)
        shape = table.extras[key].shape[1:]
        if rows.shape not in ((steps, *shape), (steps + 1, *shape)):
            raise DatasetError(
                table.path,
                f"episode {episode['id']} has {steps} steps, and its info {key} has the shape "
                f"{rows.shape} and not {(steps + 1, *shape)}",
            )
        table.extras[key][at : at + steps] = rows[len(rows) - steps :]


def _episodes(data: Path, spaces: Spaces, extras: Sequence[str]) -> Iterator[dict[str, Any]]:
    with h5py.File(data / "main_data.hdf5", "r", locking=False) as file:
        for index in range(len(file)):
            group = file[f"episode_{index}"]
            leaves = [_decoded(group[_name(leaf)][()], leaf) for leaf in spaces.leaves]
            columns = {key: group[key][()] for key in ("actions", "rewards", "terminations")}
            present = (
                arrays_in(group) if (keys := extras if len(columns["actions"]) else ()) else []
            )
            infos = {key: np.asarray(group[name_of_info(data, key, present)]) for key in keys}
            yield columns | {"id": index, "infos": infos, "observations": leaves}


def _name(leaf: Leaf) -> str:
    keys = (key if isinstance(key, str) else f"_index_{key}" for key in leaf.path)
    return "/".join(["observations", *keys])


def _decoded(rows: np.ndarray, leaf: Leaf) -> np.ndarray:
    if leaf.dtype != "uint8" or rows.shape[1:] == leaf.shape:
        return rows
    if rows.ndim > 2:
        return rows  # of another shape, which the caller names
    pictures = (Image.open(io.BytesIO(row), formats=["PNG", "JPEG"]) for row in rows)
    return np.array([np.asarray(picture).reshape(leaf.shape) for picture in pictures])


def _is_picture(space: gymnasium.Space) -> bool:
    """Whether Minari will read it with Pillow, which takes PNG as well as JPEG."""
    if not is_image_space(space):
        return False
    if space.shape and space.shape[2:] not in ((), (2,), (3,), (4,)):
        raise ConfigError(
            f"env: Minari reads bytes of the shape {space.shape} as pictures, which have no, 2, 3 "
            "or 4 channels. Reshape them with a wrapper."
        )
    return True


def _png(picture: np.ndarray) -> np.ndarray:
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)


def write_minari(
    folder: Path,
    dataset_id: str,
    env: EnvDescription,
    recipe: EnvRecipe,
    episodes: Iterable[Episode],
    description: str,
    redact: Redact,
) -> None:
    """Into an empty folder."""
    leaves = Spaces.between(env.observation_space, env.action_space).leaves
    parts = [part for _, part in parts_of(env.observation_space)]
    pictures = list(map(_is_picture, parts))
    spec = env.spec and EnvSpec.from_json(json.dumps(without_secrets(env.spec, redact)))
    storage = MinariStorage.new(folder / "data", env.observation_space, env.action_space, spec)
    count = steps = 0
    with h5py.File(folder / "data/main_data.hdf5", "a", track_order=True) as file:
        for episode in episodes:
            group = _add_episode(file, count, episode)
            columns = zip(leaves, parts, pictures, episode.observation, strict=True)
            for leaf, part, picture, rows in columns:
                _add_observations(group, _name(leaf), rows.astype(part.dtype), picture)
            count, steps = count + 1, steps + len(episode.reward)
    facts: dict[str, Any] = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    facts |= {"total_episodes": count, "total_steps": steps, "dataset_size": storage.get_size()}
    facts[_RECIPE] = json.dumps(without_secrets(msgspec.to_builtins(recipe), redact))
    storage.update_metadata(facts | {"description": masked_text(description)})


def _add_episode(file: h5py.File, index: int, episode: Episode) -> h5py.Group:
    group = file.create_group(f"episode_{index}")
    group.attrs.update(id=index, total_steps=len(episode.reward))
    at_end = np.arange(len(episode.reward)) == len(episode.reward) - 1
    group.update(actions=episode.action, rewards=episode.reward)
    group.update(
        terminations=at_end & episode.terminated, truncations=at_end & (not episode.terminated)
    )
    infos = group.create_group("infos")
    for key, rows in episode.extras.items():  # after a row for the reset, as Minari expects
        infos[key.replace(".", "/")] = np.concatenate([np.zeros_like(rows[:1]), rows])
    return group


def _add_observations(group: h5py.Group, name: str, rows: np.ndarray, as_pictures: bool) -> None:
    if not as_pictures:
        group[name] = rows
        return
    column = group.create_dataset(name, (len(rows),), h5py.vlen_dtype(np.uint8))
    for at, picture in enumerate(rows):
        column[at] = _png(picture)
