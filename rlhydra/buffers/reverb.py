"""Uniform replay from a Reverb table, one packed row to an item."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import reverb
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.buffers.base import Buffer, BufferContext, require_memory
from rlhydra.buffers.transitions import Transitions
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment
from rlhydra.reverb_server import LOOPBACK, connect, start_server

_TABLE = "replay"
_FOLDER = "reverb"
_TIMEOUT_MS = 120_000


class ReverbBuffer(Buffer):
    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, n_step: PositiveInt
    ) -> None:
        self._batch_size = context.batch_size
        self._capacity = capacity
        self._transitions = Transitions(context, n_step)
        require_memory(min(capacity, context.most_steps), self._transitions.format.width)
        # Reverb saves to one fixed path and prunes it. That path is a link, turned to each new
        # checkpoint in turn, so Reverb never sees an older save that it could delete.
        self._scratch = tempfile.TemporaryDirectory(prefix="rlhydra-")
        self._link = Path(self._scratch.name, "checkpoint")
        self._start()

    def __len__(self) -> int:
        # Asked of the server, which swaps the table that it was given for the one it restores.
        return int(self._client.server_info(_TIMEOUT_MS // 1000)[_TABLE].current_size)

    def add(self, segments: Sequence[Segment]) -> None:
        with self._client.trajectory_writer(1, validate_items=False) as writer:
            for row in self._transitions.rows(segments):
                writer.append([row])
                writer.create_item(_TABLE, 1.0, writer.history[0][-1])
            writer.flush(timeout_ms=_TIMEOUT_MS)

    @property
    def plan_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([self._batch_size, self._transitions.format.width], tf.uint8)

    def plan(self, updates: int, rng: np.random.Generator) -> np.ndarray:
        count = updates * self._batch_size
        # A new stream each time: one kept open would hand out rows drawn before the last `add`.
        samples = reverb.TrajectoryDataset(
            self._client.server_address,
            _TABLE,
            shapes=self.plan_spec.shape[1:],
            dtypes=tf.uint8,
            max_in_flight_samples_per_worker=count,
            num_workers_per_iterator=1,
            rate_limiter_timeout_ms=_TIMEOUT_MS,
            max_samples=count,
        )
        rows = samples.batch(count).get_single_element().data.numpy()
        return rows.reshape(updates, *self.plan_spec.shape)

    def batch(self, entry: tf.Tensor) -> Transition:
        return self._transitions.experience(entry)

    def save(self, folder: Path) -> None:
        (folder / _FOLDER).mkdir()
        self._turn_link(folder)
        self._client.checkpoint()
        self._link.unlink()
        self._transitions.save(folder)

    def load(self, folder: Path) -> None:
        self._server.stop()
        self._turn_link(folder)
        self._start()
        self._link.unlink()
        self._transitions.load(folder)

    def close(self) -> None:
        self._server.stop()
        self._scratch.cleanup()

    def _start(self) -> None:
        table = reverb.Table(
            _TABLE,
            sampler=reverb.selectors.Uniform(),
            remover=reverb.selectors.Fifo(),
            max_size=self._capacity,
            rate_limiter=reverb.rate_limiters.MinSize(1),
        )
        self._server = start_server([table], str(self._link))
        self._client = connect(LOOPBACK, self._server.port)

    def _turn_link(self, folder: Path) -> None:
        self._link.unlink(missing_ok=True)
        self._link.symlink_to((folder / _FOLDER).absolute())
