"""A distributed run's workers, each a SLURM job that its learner submits."""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
import time

import psutil

from rlhydra.config.schema import SlurmDistributed
from rlhydra.errors import SlurmError, WorkerError
from rlhydra.launchers.slurm.sbatch import QueueFullError, Request, largest_array, own_job
from rlhydra.launchers.supervision import WorkerCondition
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import Job
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system import slurm

_ASK_SLURM_SECONDS = 5.0
_CRASHES = ("FAILED", "OUT_OF_MEMORY")
_UNSUBMITTED = slurm.QueuedJob("", "", "PENDING", None, "just submitted", "")
log = logging.getLogger(__name__)


class SlurmPool:
    """Workers are submitted whenever it asks SLURM, so a silent or full queue only delays them."""

    def __init__(self, settings: SlurmDistributed, directory: RunDirectory) -> None:
        self.learner_address: str | None = learner_address(settings.address)
        self._settings = settings
        self._directory = directory
        self._job = own_job()
        self._token = secrets.token_hex(4)  # tells our workers from those of an earlier start
        self._closed = threading.Event()
        directory.heartbeat_file.write_text(f"{self._token} 0")
        threading.Thread(target=self._beat, daemon=True).start()
        self._ids: dict[int, str] = {}  # of the workers that have been submitted
        self._jobs = dict.fromkeys(range(settings.workers), _UNSUBMITTED)
        self._since = dict.fromkeys(self._jobs, (False, time.monotonic()))  # whether it runs
        self._largest_array: int | None = None
        self._pauses, self._ask_at = slurm.pauses(_ASK_SLURM_SECONDS), 0.0
        self._look()

    def condition(self, index: int) -> WorkerCondition:
        if time.monotonic() > self._ask_at:
            self._look()
        job, now = self._jobs[index], time.monotonic()
        if job.ended:
            cause = f"left the queue as job {job.id} ({job.state})"
            grace = 0 if job.state in _CRASHES else self._settings.meet_timeout
            return WorkerCondition(ended=cause, grace_seconds=grace)
        if self._since[index][0] != job.running:
            self._since[index] = (job.running, now)
            log.warning("Worker %d, job %s, is %s", index, job.id, job.state.lower())
        since = self._since[index][1]
        if not job.running and now - since > self._settings.meet_timeout:
            raise WorkerError(
                f"The learner waited compute.meet_timeout={self._settings.meet_timeout:g} s for "
                f"worker {index}, whose job {self._ids.get(index, 'to be')} is {job.state} "
                f"({job.reason})"
            )
        return WorkerCondition(since if job.running else None)

    def restart(self, index: int) -> None:
        del self._ids[index]
        self._jobs[index], self._since[index] = _UNSUBMITTED, (False, time.monotonic())
        # Soon, but after the others that went with it, so that they make one array.
        self._pauses, self._ask_at = slurm.pauses(_ASK_SLURM_SECONDS), time.monotonic() + 1

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(SlurmError):  # then they leave for lack of a heartbeat
            slurm.cancel(workers_of([self._job], slurm.Queue()), patience=0)

    def _look(self) -> None:
        before = dict(self._jobs)
        try:
            queue = slurm.Queue()
            for index, job_id in self._ids.items():
                gone = _UNSUBMITTED._replace(id=job_id, state="COMPLETED")
                self._jobs[index] = queue.jobs(self._job.cluster).get(job_id, gone)
            # Of an earlier start, replaced, or from a submission that seemed to fail.
            wanted = set(self._ids.values())
            strays = [job for job in workers_of([self._job], queue) if job.id not in wanted]
            slurm.cancel(strays, patience=0)
            self._submit_missing()
        except (slurm.SlurmSilentError, QueueFullError) as error:
            log.info("%s", error)
            hint = "; set compute.max_queued" * isinstance(error, QueueFullError)
            for index in self._jobs.keys() - self._ids.keys():
                self._jobs[index] = _UNSUBMITTED._replace(reason=f"{error}{hint}")
        except SlurmError as error:
            if not self._ids:
                raise
            log.info("%s", error)  # no reason to lose the workers that there are
        if before != self._jobs or time.monotonic() > self._ask_at + 60:
            self._pauses = slurm.pauses(_ASK_SLURM_SECONDS)
        self._ask_at = time.monotonic() + next(self._pauses)

    def _submit_missing(self) -> None:
        while missing := sorted(self._jobs.keys() - self._ids.keys()):
            if len(missing) > 1:
                self._largest_array = self._largest_array or largest_array(self._job.cluster)
            row = [index for at, index in enumerate(missing) if index == missing[0] + at]
            row = row[: self._largest_array]
            snapshot = self._directory.snapshot(self._directory.manifest().snapshot)
            request = worker_request(
                self._settings,
                self._directory,
                f"{self._job.workers_name}-{self._token}",
                [self._token, str(row[0])],
                len(row),
                snapshot,
            )
            job_id = request.submit_once()
            for at, index in enumerate(row):
                self._ids[index] = f"{job_id}_{at}" if request.array else job_id
                self._jobs[index] = _UNSUBMITTED._replace(id=self._ids[index])

    def _beat(self) -> None:
        while not self._closed.wait(self._settings.learner_timeout / 10):
            with contextlib.suppress(OSError):
                self._directory.heartbeat_file.write_text(f"{self._token} {time.time()}")


def worker_request(
    settings: SlurmDistributed,
    run: RunDirectory,
    name: str = "rlhydra-workers",
    arguments: list[str] | None = None,
    count: int = 1,
    snapshot: Snapshot | None = None,
) -> Request:
    return Request(
        name=name,
        resources=settings.worker_job,
        signal_seconds=settings.signal_seconds,
        arguments=["worker", str(run.path), *(arguments or ["TOKEN"])],
        log_folder=run.logs / "slurm",
        cluster=settings.cluster,
        snapshot=snapshot,
        array=f"0-{count - 1}" if count > 1 else None,
    )


def workers_of(learners: list[Job], queue: slurm.Queue) -> list[slurm.QueuedJob]:
    found = []
    for cluster in {job.cluster for job in learners}:
        names = tuple(f"{job.workers_name}-" for job in learners if job.cluster == cluster)
        found += [job for job in queue.live(cluster) if f"{job.name}-".startswith(names)]
    return found


def learner_address(setting: str | None) -> str:
    """Where other nodes reach this one."""
    if setting is None:
        # SLURM's node names need not resolve, but the address that it uses itself does.
        try:
            name, cluster = os.environ["SLURMD_NODENAME"], slurm.own_cluster()
            node = slurm.call("scontrol", "show", "node", name, cluster=cluster, patience=90)
        except SlurmError:  # as under PrivateData=nodes
            node = ""
        found = re.search(r"NodeAddr=(\S+)", node)
        return found[1] if found else socket.gethostname()
    addresses = [(each.family, each.address) for each in psutil.net_if_addrs().get(setting, [])]
    if not addresses:
        with contextlib.suppress(OSError):
            addresses = [(info[0], str(info[4][0])) for info in socket.getaddrinfo(setting, None)]
    for wanted in (socket.AF_INET, socket.AF_INET6):
        for family, address in addresses:
            # A link-local IPv6 address needs the name of the caller's own interface.
            if family == wanted and not address.startswith("fe80:"):
                return str(address)
    raise SlurmError(
        f"compute.address={setting} is neither an interface of {socket.gethostname()} with an "
        "address that other nodes can use, nor a host that it can resolve"
    )
