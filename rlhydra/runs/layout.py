"""Where a run's files are, also after its directory has been renamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from rlhydra.system.files import is_same_file, plain_name
from rlhydra.system.locks import Lock


class _Inside:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, run: "Layout", owner: type) -> Path:
        return run.path / self._name


class Layout:
    config_file = _Inside("config.yaml")
    manifest_file = _Inside("run.json")
    metrics_file = _Inside("metrics.jsonl")
    inputs_file = _Inside("inputs.jsonl")  # the files of data that run.json has no room for
    written_folder = _Inside(".written")  # lists the files that the user's code writes
    tensorboard = _Inside("tensorboard")
    checkpoints = _Inside("checkpoints")
    policy = _Inside("policy")
    logs = _Inside("logs")
    learner_log = _Inside("logs/learner.log")
    console_log = _Inside("logs/console.log")
    address_file = _Inside(".learner-address")
    heartbeat_file = _Inside(".learner-heartbeat")
    job_file = _Inside("job.json")
    kill_file = _Inside(".killed")  # tells the queue that has the run to kill it
    cancellation_file = _Inside(".cancelled")
    debug_folder = _Inside(".debug")  # holds a copy, while it is stepped through
    observed_file = _Inside("observed.msgpack")  # what its steps have been like
    takers_folder = _Inside(".replay-takers")  # names the runs and searches that take its replay

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._anchor: Path | None = None
        self._lock = Lock(self._path / ".lock")

    @property
    def path(self) -> Path:
        if self._anchor and not is_same_file(self._path, self._anchor):
            renamed = self._anchor.resolve()
            self._path = renamed if is_same_file(renamed, self._anchor) else self._path
        return self._path

    @property
    def lock(self) -> Lock:
        """Held by the one writer."""
        self._lock.path = self.path / ".lock"
        return self._lock

    @property
    def is_debug_copy(self) -> bool:
        return self.path.parent == Layout(self.path.parent.parent).debug_folder

    @contextmanager
    def following(self) -> Iterator[None]:
        """Meanwhile its paths follow the directory if it is renamed."""
        with plain_name(self._path) as self._anchor:
            try:
                yield
            finally:
                self._path, self._anchor = self.path, None

    def for_writing(self) -> Self:
        """Under a name that holds throughout a write. Raises if the lock has been lost."""
        self._lock.require_kept()
        return type(self)(self._anchor) if self._anchor else self

    def worker_log(self, index: int) -> Path:
        return self.logs / f"worker-{index}.log"
