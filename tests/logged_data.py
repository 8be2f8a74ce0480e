"""The same logged episodes in every format, written without rlhydra's help."""

import json
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
import toy_envs
from minari.serialization import serialize_space


def episodes(lengths=(30, 20, 37, 25)):
    """In Drift's spaces. Every other episode terminates, and the rest time out."""
    rng = np.random.default_rng(0)
    return [
        {
            "observations": rng.normal(size=(steps + 1, 2)).astype(np.float32),
            "actions": rng.uniform([-0.2, 0], [0.2, 10], (steps, 2)).astype(np.float32),
            "rewards": rng.normal(size=steps).astype(np.float32),
            "terminations": (np.arange(steps) == steps - 1) & (index % 2 == 1),
            "truncations": (np.arange(steps) == steps - 1) & (index % 2 == 0),
        }
        for index, steps in enumerate(lengths)
    ]


def d4rl_arrays(logged=None):
    logged = logged or episodes()
    names = {
        "actions": "actions",
        "rewards": "rewards",
        "terminals": "terminations",
        "timeouts": "truncations",
    }
    return {key: np.concatenate([e[name] for e in logged]) for key, name in names.items()} | {
        "observations": np.concatenate([e["observations"][:-1] for e in logged]),
        "next_observations": np.concatenate([e["observations"][1:] for e in logged]),
    }


def write_npz(arrays, path="data.npz"):
    np.savez(path, **arrays)
    return path


def write_hdf5(arrays, path="data.hdf5"):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_brac(arrays, prefix="brac/data", spare=0, position=None):
    """With a `position`, as a full ring whose oldest row sits there."""
    size = len(arrays["rewards"])
    columns = {
        "_s1": "observations",
        "_s2": "next_observations",
        "_a1": "actions",
        "_reward": "rewards",
    }
    values = {key: arrays[name] for key, name in columns.items()}
    values["_discount"] = 1 - arrays["terminals"].astype(np.float32)
    values = {
        k: np.concatenate([np.roll(v, position or 0, 0), 0 * v[:spare]]) for k, v in values.items()
    }
    values |= {"_capacity": size + spare, "_current_size": size, "_current_idx": position or size}
    data = tf.Module()
    for key, value in values.items():
        setattr(data, key, tf.Variable(value))
    return tf.train.Checkpoint(data=data).write(prefix)


def write_minari(logged, folder="minari/toy-v0"):
    data = Path(folder, "data")
    data.mkdir(parents=True)
    with h5py.File(data / "main_data.hdf5", "w") as file:
        for index, episode in enumerate(logged):
            file.create_group(f"episode_{index}").update(episode)
    spaces = {
        key: serialize_space(getattr(toy_envs.Drift, key))
        for key in ("observation_space", "action_space")
    }
    scores = {"ref_min_score": -200.0, "ref_max_score": 200.0}
    (data / "metadata.json").write_text(json.dumps({"data_format": "hdf5", **spaces, **scores}))
    return folder
