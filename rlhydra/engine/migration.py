"""Reads the checkpoints of formats 1 and 2 into today's agents and buffers.

It changes no file. The run's next checkpoint has today's format, so a kill loses nothing.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.buffers.base import Arrays, Buffer
from rlhydra.buffers.packed import PENDING_FILE, Packer
from rlhydra.buffers.prioritized import PrioritizedBuffer
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.datasets.table import discontinuities
from rlhydra.engine.checkpointing import AGENT_PREFIX
from rlhydra.engine.normalization import STEPS_OF_A_DATASET, Moments, Statistics
from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.arrays import from_bytes
from rlhydra.system.files import plain_name

# Today's attribute, and the names that it had in one built-in agent or another.
_RENAMED = {
    "actor": ("_actor", "_actor_net", "_actor_network"),
    "target_actor": ("_target_actor", "_target_actor_network"),
    "critics": ("_critics",),
    "value": ("_value",),
    "actor_optimizer": ("_actor_optimizer", "_optimizer"),
    "critic_optimizer": ("_critic_optimizer", "_optimizer"),
    "optimizer": ("_optimizer",),
}
_ROWS_AT_ONCE = 1024


def read_old_agent(checkpoint: Path, agent: Agent, blank: Statistics) -> Statistics:
    """Sets the agent's variables. Returns those statistics that `blank` has."""
    with plain_name(checkpoint) as folder:
        prefix = str(folder / AGENT_PREFIX)
        reader = tf.train.load_checkpoint(prefix)
        keys = {key.partition("/.ATTRIBUTES")[0]: key for key in reader.get_variable_to_shape_map()}
        noise = list(agent.run_generators) * any(key.startswith("noise/") for key in keys)
        status = tf.train.Checkpoint(agent=_as_it_was(agent), noise=noise).read(prefix)
        status.expect_partial().assert_existing_objects_matched()

        def value(name: str, default: Any) -> Any:
            return reader.get_tensor(keys[name]) if name in keys else default

        def moments(*places: str) -> Iterator[Moments]:
            for place in (place for place in places if f"{place}/count" in keys):
                mean, variance, count = (
                    value(f"{place}/{name}", None) for name in ("mean", "variance", "count")
                )
                yield Moments(np.atleast_1d(mean), np.atleast_1d(variance), float(count))

        statistics = msgspec.structs.replace(blank)
        if blank.observations and (layer := agent.run_networks.normalizer):
            mean, factor = layer.get_weights()  # all that TD3+BC kept
            found = moments("observations", "agent/_observation_moments")
            statistics.observations = next(found, Moments.behind(mean, factor, STEPS_OF_A_DATASET))
        if blank.returns:
            statistics.returns = next(moments("returns", "agent/_return_moments"))
            statistics.largest_return = float(value("largest_return", 0))
            statistics.so_far = list(map(float, value("so_far", ())))
            if not statistics.so_far:  # PPO's
                kept = (checkpoint / "returns_so_far.msgpack").read_bytes()
                statistics.so_far = from_bytes(kept, list[float])
    return statistics


def _as_it_was(agent: Agent) -> tf.train.Checkpoint:
    """Its attributes, also under their earlier names. A name that is not stored does no harm."""
    own = dict(tf.train.TrackableView.children(agent))
    old = {name: own[new] for new, names in _RENAMED.items() if new in own for name in names}
    critics, targets = (
        list(tf.nest.flatten(own.get(n, ()))) for n in ("critics", "target_critics")
    )
    for stem, networks in (("_", critics), ("_target_", targets)):
        old |= {f"{stem}critic_network_{at}": one for at, one in enumerate(networks[:2], 1)}
        old |= {f"{stem}{name}": one for one in networks[:1] for name in ("q_network", "value_net")}
    old |= {"_more_critics": critics[2:], "_more_targets": targets[2:]}
    if "critic_optimizer" in own:
        ensemble = {"critics": critics, "targets": targets, "_optimizer": own["critic_optimizer"]}
        old["_ensemble"] = tf.train.Checkpoint(**ensemble)
    inner = {name: _as_it_was(one) for name, one in own.items() if isinstance(one, Agent)}
    return tf.train.Checkpoint(**old | own | inner)


def load_replay(checkpoint: Path, buffer: Buffer) -> None:
    """Format 1 kept whole items, not steps. Each becomes an episode that gives the same item."""
    if not (isinstance(buffer, UniformBuffer) and (checkpoint / PENDING_FILE).exists()):
        buffer.load(checkpoint)
        return
    packer = Packer(buffer.columns, buffer.view, streams=0)
    if isinstance(buffer, PrioritizedBuffer):
        rows, priorities = _rows_in_reverb(checkpoint)
    else:
        rows = _rows_in_ring(checkpoint / "replay.bin")
    if rows.shape[1] != packer.width:
        raise RunDirectoryError(f"{checkpoint} was filled from an environment with other spaces")
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        buffer.add_steps(0, _as_steps(packer.unpack(rows[at : at + _ROWS_AT_ONCE]), buffer))
    if isinstance(buffer, PrioritizedBuffer):
        buffer.set_priorities(np.arange(len(rows)), priorities)
    pending = from_bytes((checkpoint / PENDING_FILE).read_bytes(), list[Arrays | None])
    for stream, steps in enumerate(pending):
        if steps:  # too few for an item yet
            buffer.add_steps(stream, steps)


def why_steps_are_lost(run: RunDirectory) -> str | None:
    """The sums and sequences of format 1 cannot be turned back into single steps."""
    config = run.config()
    single_steps = not config.agent.recurrent and config.buffer.arguments.get("n_step", 1) == 1
    if run.manifest().first_format == 1 and not single_steps:
        return "a run of format 1 needs n_step=1 and no memory"
    return None


def _as_steps(items: Arrays, buffer: UniformBuffer) -> Arrays:
    columns, ended = buffer.columns, np.ones(len(items["reward"]), bool)
    if "mask" in items:  # sequences, each of which has the memories at its start only
        real = items.pop("mask") > 0
        lengths = real.sum(1)
        items = {
            name: np.repeat(values, lengths, 0) if name in columns.states else values[real]
            for name, values in items.items()
        }
        ended = np.isin(np.arange(1, lengths.sum() + 1), lengths.cumsum())
    elif buffer.view.span == 1:  # single steps, which join where one goes on from the other
        pairs = zip(columns.now, columns.next, strict=True)
        breaks = (discontinuities(items[now], items[then]) for now, then in pairs)
        ended = np.any([items["discount"] == 0, *breaks], 0)
    return items | {"ended": ended, "first": np.roll(ended, 1)}


def _rows_in_ring(file: Path) -> np.ndarray:
    """Oldest first."""
    added, width = np.fromfile(file, "<i8", 2).tolist()
    rows = np.fromfile(file, np.uint8, offset=16).reshape(-1, width)
    return np.roll(rows, -added, 0) if added > len(rows) else rows


def _rows_in_reverb(checkpoint: Path) -> tuple[np.ndarray, np.ndarray]:
    """Oldest first, with priorities. Reverb cannot list rows, so they are drawn and removed."""
    import reverb
    from reverb.cc.schema_pb2 import PrioritizedItem

    from rlhydra.backend.reverb_server import start_server
    from rlhydra.buffers.reverb import TABLE

    rows: dict[int, np.ndarray] = {}
    with plain_name(checkpoint / "reverb") as folder:
        listed = tf.data.TFRecordDataset([str(max(folder.glob("*/items.tfrecord")))], "ZLIB")
        items = list(map(PrioritizedItem.FromString, listed.as_numpy_iterator()))
        server, client = start_server(lambda: reverb.Table.queue(TABLE, 1), str(folder))
        try:
            while left := min(len(items) - len(rows), _ROWS_AT_ONCE):
                samples = client.sample(TABLE, left, emit_timesteps=False)
                drawn = {one.info.key: np.ravel(one.data[0]) for one in samples}
                client.mutate_priorities(TABLE, deletes=list(drawn))
                rows |= drawn
        finally:
            server.stop()
    items.sort(key=lambda item: item.inserted_at.ToNanoseconds())
    priorities = np.array([item.priority for item in items])
    return np.array([rows.pop(item.key) for item in items]), priorities
