"""Every call to SLURM. None of them needs accounting."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from rlhydra.errors import SlurmError

_Result = TypeVar("_Result")
PATIENCE_SECONDS = 600.0  # for a controller that is restarting
CLUSTER_VARIABLE = "RLHYDRA_CLUSTER"  # compute.cluster, in a job
_CALL_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 30.0
_SILENCE = re.compile(
    "unable to contact|timed out|temporarily|connection (refused|reset|failure)|zero bytes|"
    "unexpected message|standby mode|communication|not connected|authentication error|I/O error|"
    "rate limit",
    re.IGNORECASE,
)
# These change what a command asks for or prints, or belong to the job that we are in.
_OVERRIDING = re.compile(
    "(SLURMD?|SQUEUE|SCANCEL|SCONTROL|SRUN|SUBMITIT)_.*|"
    f"{CLUSTER_VARIABLE}|"
    "SBATCH_(ARRAY_INX|CLUSTERS|WAIT|NO_REQUEUE|ERROR|TEST_ONLY)"
)
_NEEDED = re.compile("SLURM_(CONF.*|JWT|SACK_.*)")  # to find the controller, and to sign in
_OF_THIS_NODE = ("CUDA_VISIBLE_DEVICES", "TMPDIR")
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


class SlurmSilentError(SlurmError):
    """The controller did not answer. What was asked of it may have happened all the same."""


class SlurmMissingError(SlurmError):
    """This machine is no part of a cluster."""


class JobAddress(Protocol):
    """Each cluster of a site counts its jobs by itself. None is this machine's own cluster."""

    @property
    def id(self) -> str | None: ...

    @property
    def cluster(self) -> str | None: ...


class QueuedJob(NamedTuple):
    id: str  # as 12_3 for a task of an array
    number: str  # SLURM_JOB_ID, which each started task has one of
    state: str
    started: float | None
    reason: str
    name: str
    cluster: str | None = None

    @property
    def running(self) -> bool:
        return self.state == "RUNNING"

    @property
    def ended(self) -> bool:
        """SLURM lists such a job for some minutes more."""
        return self.state in _ENDED


class Queue:
    """The jobs at one moment. A cluster is asked once, and only if anyone wants to know."""

    def __init__(self, patience: float = 0.0) -> None:
        self._patience = patience
        self._answers: dict[tuple[str | None, int], dict[str, QueuedJob] | SlurmError] = {}

    def jobs(self, cluster: str | None, user: int | None = None) -> dict[str, QueuedJob]:
        """A user's jobs by id, by default our own. Raises unless SLURM answered."""
        key = cluster, os.getuid() if user is None else user
        if key not in self._answers:
            try:
                self._answers[key] = {job.id: job for job in self._ask(*key)}
            except SlurmError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], SlurmError):
            raise answer.with_traceback(None)
        return answer

    def live(self, cluster: str | None, user: int | None = None) -> list[QueuedJob]:
        return [job for job in self.jobs(cluster, user).values() if not job.ended]

    def _ask(self, cluster: str | None, user: int) -> Iterator[QueuedJob]:
        # With any filter but one user, squeue has the controller send its whole table.
        options = f"--user={user} --all --array --states=all --noheader --format=%i|%A|%T|%S|%r|%j"
        # A federation may start a job on another of its clusters, and keeps it here as REVOKED.
        options += "" if cluster else " --federation"
        printed = call("squeue", *options.split(), cluster=cluster, patience=self._patience)
        for line in printed.splitlines():
            if len(fields := line.split("|", 5)) == 6:  # a site's wrapper may print other lines
                job, number, state, start, reason, name = fields
                started = float(start) if start.isdigit() else None
                if state != "REVOKED":
                    yield QueuedJob(job, number, state, started, reason, name, cluster)


def own_cluster() -> str | None:
    """The `compute.cluster` of the job that this process is in."""
    return os.environ.get(CLUSTER_VARIABLE)


def call(
    program: str,
    *arguments: str,
    cluster: str | None = None,
    stdin: str | None = None,
    patience: float = PATIENCE_SECONDS,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Returns what it printed. While the controller is silent, it is repeated for that long."""
    command = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
    return patiently(lambda _: _call_once(command, stdin, variables or {}), patience)


def patiently(action: Callable[[bool], _Result], patience: float) -> _Result:
    """Repeats it while the controller is silent, and tells it whether this is a repeat."""
    for count, _ in enumerate(attempts(patience)):
        try:
            return action(count > 0)
        except SlurmSilentError as error:
            silence = error
    raise silence


def attempts(
    patience: float, longest_pause: float = _LONGEST_PAUSE_SECONDS, announced: bool = True
) -> Iterator[None]:
    """Yields at once, and then after ever longer pauses until `patience` seconds have passed."""
    deadline = time.monotonic() + patience
    for count, pause in enumerate(pauses(1.0, longest_pause)):
        yield
        if time.monotonic() + pause > deadline:
            return
        if announced and count == 1:
            with suppress(OSError):
                print(f"SLURM does not answer; trying for up to {patience:g} s", file=sys.stderr)
        time.sleep(pause)


def pauses(first: float, longest: float = _LONGEST_PAUSE_SECONDS) -> Iterator[float]:
    """Seconds to wait between two questions. All users share the one controller."""
    while True:
        yield first
        first = min(1.5 * first, longest)


def cancel(jobs: Iterable[JobAddress], *options: str, patience: float = PATIENCE_SECONDS) -> None:
    ids: dict[str | None, list[str]] = {}
    for job in jobs:
        ids.setdefault(job.cluster, []).append(str(job.id))
    for cluster, targets in ids.items():
        try:
            call("scancel", "--quiet", *options, *targets, cluster=cluster, patience=patience)
        except (SlurmSilentError, SlurmMissingError):
            raise
        except SlurmError:  # jobs end by themselves at any time, and callers look again
            pass


def _call_once(command: Sequence[str], stdin: str | None, variables: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            command,
            input=stdin or "",
            env=_environment(variables),
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=_CALL_SECONDS,
        )
    except FileNotFoundError:
        raise SlurmMissingError(
            f"There is no {command[0]} here. Is this a SLURM login node?"
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmSilentError(f"{command[0]} did not answer in {_CALL_SECONDS:g} s") from None
    said = " ".join(done.stderr.split())
    if not done.returncode:
        return done.stdout
    if "configuration source" in said:
        raise SlurmMissingError(f"{command[0]} finds no cluster. Is this a SLURM login node?")
    if done.returncode < 0 or _SILENCE.search(said) or command[0] == "squeue":  # it refuses nothing
        raise SlurmSilentError(f"SLURM does not answer: {said}")
    raise SlurmError(f"SLURM refused: {said}")


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    local = _OF_THIS_NODE if "SLURM_JOB_ID" in os.environ else ()
    return {
        name: value
        for name, value in {**os.environ, **variables}.items()
        if name not in local and (_NEEDED.fullmatch(name) or not _OVERRIDING.fullmatch(name))
    } | {"SLURM_TIME_FORMAT": "%s"}
