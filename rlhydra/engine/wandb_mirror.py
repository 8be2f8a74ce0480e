"""Mirrors the metrics file into Weights & Biases, as one run however often it is resumed."""

import logging
import secrets
import shutil

from rlhydra.config.parsing import to_plain
from rlhydra.engine.callbacks import Callback, LiveRun
from rlhydra.runs.metrics import Row
from rlhydra.runs.sweep import scope_of

log = logging.getLogger(__name__)


class WandbMirror(Callback):
    """Sends the rows that the service lacks. Its failures never cost the run."""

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
        self._run = None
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
                config=to_plain(config),
                settings=wandb.Settings(console="off", silent=True),
            )
            self._first_new_step = self._run.step
        except Exception as error:
            self._give_up(error)
        for row in run.rows():
            self.on_row(row, run)

    def on_row(self, row: Row, run: LiveRun) -> None:
        if self._run and run.config.step_of(row) >= self._first_new_step:
            try:
                self._run.log(dict(row), step=run.config.step_of(row), commit=True)
            except Exception as error:
                self._give_up(error)

    def on_close(self, run: LiveRun) -> None:
        if self._run:
            try:
                self._run.finish()
            except Exception as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._run = None
        log.warning("Weights & Biases failed, and the run goes on without it: %s", error)
