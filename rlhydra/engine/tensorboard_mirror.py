"""Mirrors the metrics file into TensorBoard."""

import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rlhydra.config.parsing import flatten, to_plain
from rlhydra.engine.callbacks import Callback, LiveRun
from rlhydra.redaction import masked
from rlhydra.runs.metrics import COUNTERS, Row


class TensorBoardMirror(Callback):
    """Starts from the written rows afresh, so that a resumed run shows no step twice."""

    def on_start(self, run: LiveRun) -> None:
        folder, rows = run.directory.tensorboard, run.rows()
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._started = time.time() - (rows[-1]["seconds"] if rows else 0)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._add(file_version="brain.Event:2")
        # Tells a TensorBoard that is already open to forget the file it read before.
        self._add(session_log=SessionLog(status=SessionLog.START))
        hyperparameters = {
            key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in flatten(masked(to_plain(run.config))).items()
        }
        self._add(summary=hparams_pb(hyperparameters))
        for row in rows:
            self.on_row(row, run)

    def on_row(self, row: Row, run: LiveRun) -> None:
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if name not in COUNTERS
        ]
        self._add(row["seconds"], step=run.config.step_of(row), summary=Summary(value=values))

    def on_close(self, run: LiveRun) -> None:
        self._records.close()

    def _add(self, seconds: float = 0, **fields: Any) -> None:
        self._records.write(Event(wall_time=self._started + seconds, **fields).SerializeToString())
        self._records.flush()
