"""Minari datasets, through Minari's own storage."""

import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import h5py
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space

from rlhydra.datasets.table import DatasetError, Table, require_room
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.system.files import replacing_folder

_MOST_NAMED = 5
log = logging.getLogger(__name__)


class Episode(NamedTuple):
    observation: list[np.ndarray]  # one more than there are actions
    action: np.ndarray
    reward: np.ndarray
    terminated: bool


def folder_of(dataset_id: str) -> Path:
    return Path(
        os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"), dataset_id
    ).expanduser()


def read_minari(data: Path) -> Table:
    """`data` is the folder with metadata.json."""
    metadata = json.loads((data / "metadata.json").read_bytes())
    # Without its spaces, Minari would import and run whatever the dataset's env_spec names.
    if missing := {"observation_space", "action_space"} - metadata.keys():
        raise DatasetError(data, f"metadata.json lacks {', '.join(sorted(missing))}")
    if metadata.get("data_format") != "hdf5":
        raise DatasetError(
            data, f"has the data_format {metadata.get('data_format')}; only hdf5 is read"
        )
    spaces = Spaces.between(
        *(deserialize_space(metadata[f"{k}_space"]) for k in ("observation", "action"))
    )
    with h5py.File(data / "main_data.hdf5", "r", locking=False) as file:
        lengths = [len(file[f"episode_{index}/actions"]) for index in range(len(file))]
    if not sum(lengths):
        raise DatasetError(data, "holds no transitions")
    table = _blank_table(data, spaces, sum(lengths) + len(lengths))
    if {"ref_min_score", "ref_max_score"} <= metadata.keys():
        table.reference_returns = (metadata["ref_min_score"], metadata["ref_max_score"])
    at, short = 0, []
    for episode in MinariStorage.read(data).get_episodes(range(len(lengths))):
        if not _fill(table, spaces, at, episode):
            short.append(str(episode["id"]))
        at += len(episode["actions"]) + 1
    if short:
        log.warning(
            "Dataset %s: no final observation in episode %s%s. The last step of each is left out, "
            "unless it is a termination.",
            data,
            ", ".join(short[:_MOST_NAMED]),
            f" and {len(short) - _MOST_NAMED} more" if len(short) > _MOST_NAMED else "",
        )
    return table


def _blank_table(path: Path, spaces: Spaces, rows: int) -> Table:
    """Each episode has a row more than steps, for its final observation."""
    action_shape = getattr(spaces.action, "shape", ())
    require_room(path, rows * (spaces.observation_bytes + spaces.action_bytes + 8))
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
    leaves = [_select(episode["observations"], leaf) for leaf in spaces.leaves]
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


def _select(observations: Any, leaf: Leaf) -> np.ndarray:
    for key in leaf.path:
        observations = observations[key]
    return observations


def write_minari(
    folder: Path, dataset_id: str, env: gymnasium.Env, episodes: Iterable[Episode], description: str
) -> None:
    spaces = Spaces.of(env)
    if any(leaf.dtype == "uint8" and len(leaf.shape) > 1 for leaf in spaces.leaves):
        log.warning("Minari stores images as JPEG, so they will not come back exactly.")
    # Gymnasium cannot write down the spec of an environment that was registered as a class.
    spec = env.spec if env.spec and isinstance(env.spec.entry_point, str) else None
    with replacing_folder(folder) as partial:
        storage = MinariStorage.new(partial / "data", env.observation_space, env.action_space, spec)
        storage.update_episodes(_buffer(spaces, episode) for episode in episodes)
        facts = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        storage.update_metadata(facts | {"description": description})


def _buffer(spaces: Spaces, episode: Episode) -> EpisodeBuffer:
    at_end = np.arange(len(episode.reward)) == len(episode.reward) - 1
    columns: dict[str, Any] = {
        "observations": spaces.nest(episode.observation),
        "actions": episode.action,
        "rewards": episode.reward,
        "terminations": at_end & episode.terminated,
        "truncations": at_end & (not episode.terminated),
    }
    return EpisodeBuffer(**columns, infos={})
