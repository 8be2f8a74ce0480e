"""Reads the config.yaml, run.json and sweep.json of an earlier format as today's.

They are written in today's format when a command next changes them. Their checkpoints are read by
engine/migration.py.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from rlhydra.config.schema import Origin
from rlhydra.runs.input_record import DATASET, MODELS, Code, Content, InputRecord, Source, is_file

Values = dict[str, Any]
_SIDE: Values = {"kind": None, "activation": None, "layer_norm": None, "encoder": {}, "torso": {}}
# Each key that a stored config may lack, with the value under which such runs were made.
_LATER_KEYS: Values = {
    "allow": [],
    "env_set": {},
    "callbacks": {},
    "intrinsic": {},
    "redact": {"also": [], "never": []},
    "init": {"run": None, "policy": "latest", "parts": None, "replay": False},
    "checkpoint": {"code": True},
    "logging": {"wandb": {"project": None, "entity": None, "mode": "online"}},
    "network": _SIDE
    | {"kind": "mlp", "share_encoder": False, "image_layout": None, "augment": {}}
    | {side: _SIDE | {"observes": None} for side in ("actor", "critic")},
    "env": {
        "label": None,
        "train_wrappers": [],
        "eval_wrappers": [],
        "action_repeat": 1,
        "own_process": False,
        "plain_bytes": True,
        "action_masks": False,
        "extras": [],
        "python": None,
        "vector": False,
        "opponent": "self",
    },
    "eval": {"opponent": None},
    "train": {
        "compiler": "graph",
        "eager_from": None,
        "collect_in_numpy": False,
        "precision": "float32",
        "reward_scale": 1.0,
        "reward_shift": 0.0,
        "pretrain_updates": 0,
        "stop_at": None,
        "schedules": {},
    },
    "dataset": {
        "discrete_actions": False,
        "episode_terminals": False,
        "share": None,
        "timeouts_in_terminals": None,
    },
}
# A subclass need not take these, and gets the same values as its base's defaults.
_LATER_AGENT_KEYS: dict[str, Values] = {
    "rlhydra.agents.sac.Sac": {
        "critics": 2,
        "critics_in_target": 2,
        "actor_value": "lowest",
        "entropy_in_target": True,
        "policy_delay": 1,
    },
    "rlhydra.agents.ppo.Ppo": {"squash_mean": False},
    "rlhydra.agents.crossq.CrossQ": {"learning_rate_decay": False, "actor_value": "lowest"},
    "rlhydra.agents.xqc.Xqc": {"actor_learning_rate": None},
    "rlhydra.agents.td3_bc.Td3Bc": {"exploration_noise": 0.0},
    "rlhydra.agents.iql.Iql": {"actor_learning_rate_decay": False, "first_form": True},
}


def migrated_config(values: Values) -> Values:
    agent, buffer = (values[group]["_target_"] for group in ("agent", "buffer"))
    values = _filled(values, _LATER_KEYS | {"agent": _LATER_AGENT_KEYS.get(agent, {})})
    moved = buffer.replace("rlhydra.buffers.proportional.", "rlhydra.buffers.prioritized.")
    return values | {"buffer": values["buffer"] | {"_target_": moved}}


def migrated_manifest(values: Values) -> Values:
    """Format 1 knew only the last host and CPU, and hashes of settings were among those of code."""
    if "inputs" in values:
        return values
    first = {"progress": 0, "host": values.get("host"), "cpu": values.get("cpu")}
    starts = values.get("stretches") or [first] * bool(values["progress"])
    record = InputRecord(source=msgspec.convert(values.get("source"), Source | None))
    for start in starts:
        digests = dict(start.get("code", {}))
        for name in list(filter(is_file, digests)):
            digest, old = digests.pop(name), record.data.get(name)
            began = (old.first or old.digest) if old else digest
            # It was hashed if any text in the code named it, so it may be an output.
            volatile = not name.endswith(MODELS)
            record.data[name] = Content(digest, -1, 0, volatile, None if began == digest else began)
        packages = start.get("versions") or values.get("versions", {})
        code = Code(start["progress"], digests, {}, start.get("snapshot"), packages)
        record.begin_code(code, code.progress + 1)
    if digest := values.get("dataset_sha256"):
        record.data[DATASET] = Content(digest)
    later = {"stretches": starts, "inputs": msgspec.to_builtins(record)}
    return {"first_format": 1} | values | later


def migrated_sweep(values: Values) -> Values:
    """Its command is all that tells how its runs were composed, and the next one replaces it."""
    is_earlier = values["format_version"] < 3
    return values | ({"earlier_arguments": values.get("arguments", [])} if is_earlier else {})


def origin_in_sweep(name: str, arguments: Sequence[str], groups: Collection[str]) -> Origin:
    """Of a run that recorded none, by its folder's `name` and the sweep's `earlier_arguments`."""
    said = dict(word.lstrip("+~").partition("=")[::2] for word in (*arguments, *name.split(",")))
    keys = [key for key in said if key not in groups]
    keys += [f"{g}={one}" for g in {*groups} & {*said} - {"compute"} for one in said[g].split(",")]
    return Origin(None, keys)


def _filled(values: Mapping[str, Any], later: Mapping[str, Any]) -> Values:
    filled = dict(values)
    for name, value in later.items():
        if isinstance(value, dict):
            filled[name] = _filled(filled.get(name, {}), value)
        else:
            filled.setdefault(name, list(value) if isinstance(value, list) else value)
    return filled
