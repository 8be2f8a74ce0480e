"""Makes the short runs, each in a new process as a cluster would."""

import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rlhydra.config.schema import Config
from rlhydra.launchers.children import record_end, start_learner
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.system.processes import Child, describe_exit
from rlhydra.tools.checking.notes import Notes
from rlhydra.tools.checking.shrinking import shrunken

_PROBE = "rlhydra.tools.checking.trial_callback"
_PATIENCE_SECONDS = 600
_TIMED = ("seconds", "speed/")


@dataclass
class Trial:
    run: RunDirectory
    error: str | None = None
    resumed_at: int | None = None  # the last progress that it reached before it was killed

    @property
    def notes(self) -> Notes:
        return Notes.read(self.run.path)

    @property
    def rows(self) -> list[Row]:
        """Without what depends on the clock."""
        return [
            {name: value for name, value in row.items() if not name.startswith(_TIMED)}
            for row in read_rows(self.run.metrics_file)
        ]


class Trials:
    """Its methods may run in several threads. Closing it ends their processes."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._children: list[Child] = []
        self._closed = False

    def run(self, name: str, kill: bool = False, with_worker: bool = False) -> Trial:
        trial = Trial(run := RunDirectory(self._folder / name))
        config = shrunken(self._config, {"_target_": f"{_PROBE}.Probe", "kill": kill}, with_worker)
        with run.lock.held():
            run.prepare(msgspec.structs.replace(config, run_dir=str(run.path)))
        code = self._wait(start_learner(run))
        if kill and code == -signal.SIGKILL:
            trial.resumed_at = max(trial.notes.moments)
            code = self._wait(start_learner(run))
        if code is None:
            trial.error = f"It made no end within {_PATIENCE_SECONDS} seconds"
        elif code:
            record_end(run, code, stopping=False)
            trial.error = run.manifest().error or f"The learner {describe_exit(code)}"
        return trial

    def export(self, trial: Trial) -> str | None:
        """What went wrong, if anything did."""
        log = trial.run.logs / "export.log"
        if self._wait(Child(_PROBE, [str(trial.run.path)], log)) == 0:
            return None
        said = log.read_text(errors="replace")
        start = max(said.rfind("Error: The"), said.rfind("Traceback (most"), 0)
        return said[start:].removeprefix("Error: ").strip()

    def close(self) -> None:
        self._closed = True
        for child in self._children:
            child.process.kill()

    def _wait(self, child: Child) -> int | None:
        self._children.append(child)
        try:
            return child.process.wait(0 if self._closed else _PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        finally:
            child.kill()
