"""Mirrors of the metrics file: TensorBoard, and Weights & Biases."""

import contextlib
import logging
import secrets
import shutil
import sys
import threading
import time
from typing import Any

import psutil
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rlhydra.config.parsing import to_plain
from rlhydra.engine.callbacks import Callback, LiveRun
from rlhydra.engine.coordinator import Stopped
from rlhydra.redaction import masked
from rlhydra.runs.metrics import COUNTERS, Row
from rlhydra.runs.sweep import scope_of
from rlhydra.system.mappings import flatten

_CLOSING_SECONDS = 30.0
_HURRIED_SECONDS = 10.0  # after a signal, SLURM may kill the job within 30 s
log = logging.getLogger(__name__)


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


class WandbMirror(Callback):
    """One run there, however often ours is resumed. The service's failures never cost the run."""

    def on_start(self, run: LiveRun) -> None:
        import wandb

        directory, config = run.directory, run.config
        settings = config.logging.wandb
        with directory.changing() as manifest:
            manifest.wandb_id = identity = manifest.wandb_id or secrets.token_hex(8)
        if offline := settings.mode == "offline":
            # An offline run cannot be resumed, so it is written afresh under the same id.
            for earlier in directory.path.glob(f"wandb/offline-run-*-{identity}"):
                shutil.rmtree(earlier)
        scope = scope_of(directory.path)
        self._run, children = None, set(psutil.Process().children())
        try:
            self._run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                mode=settings.mode,
                id=identity,
                resume=None if offline else "allow",
                name=directory.path.name,
                group=None if scope == directory.path else scope.name,
                dir=str(directory.path),
                config=masked(to_plain(config)),
                # Its metadata has the command line, and its code a diff of the user's files.
                settings=wandb.Settings(
                    console="off", silent=True, x_disable_meta=True, save_code=False
                ),
            )
            self._first_new_step = self._run.step
        except Exception as error:
            self._give_up(error)
        self._services = set(psutil.Process().children()) - children
        for row in run.rows():
            self.on_row(row, run)

    def on_row(self, row: Row, run: LiveRun) -> None:
        if self._run and run.config.step_of(row) >= self._first_new_step:
            try:
                self._run.log(dict(row), step=run.config.step_of(row), commit=True)
            except Exception as error:
                self._give_up(error)

    def on_close(self, run: LiveRun) -> None:
        if self._run is None:
            return
        leaving = sys.exception()
        failed = leaving is not None and not isinstance(leaving, Stopped)
        finishing = threading.Thread(target=self._finish, args=(int(failed),), daemon=True)
        finishing.start()
        finishing.join(_HURRIED_SECONDS if leaving else _CLOSING_SECONDS)
        if finishing.is_alive():
            self._run = None
            log.warning("Weights & Biases does not answer; wandb sync can send the rest later")
            for service in self._services:  # or this process would wait for it when it exits
                with contextlib.suppress(psutil.NoSuchProcess):
                    service.kill()

    def _finish(self, exit_code: int) -> None:
        try:
            assert self._run is not None
            self._run.finish(exit_code=exit_code)
        except Exception as error:
            if self._run:  # or it has been given up already
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._run = None
        log.warning("Weights & Biases failed, and the run goes on without it: %s", error)
