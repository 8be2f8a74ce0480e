"""Uniform replay from a Reverb table, one packed row to an item."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import reverb
import tensorflow as tf

from rlhydra.backend.reverb_server import start_server
from rlhydra.buffers.base import Arrays, Buffer, BufferContext, Columns, pieces
from rlhydra.buffers.memory import REVERB_ITEM_BYTES, require_memory
from rlhydra.buffers.packed import Packer
from rlhydra.buffers.views import update_specs, view_for, with_weights
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment

TABLE = "replay"
_FOLDER = "reverb"
_TIMEOUT_MS = 120_000


class ReverbBuffer(Buffer):
    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, n_step: PositiveInt
    ) -> None:
        self.columns = Columns(context)
        view = view_for(context, self.columns, n_step)
        self._packer = Packer(self.columns, view, context.num_envs)
        self._capacity = context.items(capacity)
        self._batch_items = context.items(context.batch_size or capacity)
        self.specs = update_specs(view, self._batch_items)
        require_memory(context.most_items(capacity), self._packer.width + REVERB_ITEM_BYTES)
        # Reverb saves to one fixed path and prunes it. That path is a link, turned to each new
        # checkpoint in turn, so Reverb never sees an older save that it could delete.
        self._scratch = tempfile.TemporaryDirectory(prefix="rlhydra-")
        self._link = Path(self._scratch.name, "checkpoint")
        self._start()

    def __len__(self) -> int:
        # Asked of the server, which swaps the table that it was given for the one it restores.
        return int(self._client.server_info(_TIMEOUT_MS // 1000)[TABLE].current_size)

    def add(self, segments: Sequence[Segment]) -> None:
        with self._client.trajectory_writer(1, validate_items=False) as writer:
            for row in self._packer.pack(segments):
                writer.append([row])
                writer.create_item(TABLE, 1.0, writer.history[0][-1])
            writer.flush(timeout_ms=_TIMEOUT_MS)

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        for piece in pieces(updates, self._batch_items * self._packer.width):
            count = (piece.stop - piece.start) * self._batch_items
            # A new stream each time: one kept open would hand out rows drawn before the last `add`.
            stream = reverb.TrajectoryDataset(
                self._client.server_address,
                TABLE,
                shapes=tf.TensorShape([self._packer.width]),
                dtypes=tf.uint8,
                max_in_flight_samples_per_worker=count,
                num_workers_per_iterator=1,
                rate_limiter_timeout_ms=_TIMEOUT_MS,
                max_samples=count,
            )
            by_update = (
                stream.batch(self._batch_items).batch(piece.stop - piece.start).get_single_element()
            )
            yield with_weights(self._packer.unpack(by_update.data.numpy()))

    def save(self, folder: Path) -> None:
        self._packer.save(folder)
        (folder / _FOLDER).mkdir()
        self._turn_link(folder)
        self._client.checkpoint()
        self._link.unlink()

    def load(self, folder: Path) -> None:
        self._packer.load(folder)
        self._server.stop()
        self._turn_link(folder)
        self._start()
        self._link.unlink()

    def close(self) -> None:
        self._server.stop()
        self._scratch.cleanup()

    def _start(self) -> None:
        self._server, self._client = start_server(self._table, str(self._link))

    def _table(self) -> reverb.Table:
        remover, limiter = reverb.selectors.Fifo(), reverb.rate_limiters.MinSize(1)
        return reverb.Table(TABLE, reverb.selectors.Uniform(), remover, self._capacity, limiter)

    def _turn_link(self, folder: Path) -> None:
        self._link.unlink(missing_ok=True)
        self._link.symlink_to((folder / _FOLDER).absolute())
