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
from rlhydra.launchers.slurm import queue
from rlhydra.launchers.slurm.submission import worker_request
from rlhydra.launchers.supervision import Condition
from rlhydra.runs.directory import RunDirectory

_ASK_SLURM_SECONDS = 5.0
log = logging.getLogger(__name__)


class SlurmPool:
    def __init__(self, settings: SlurmDistributed, directory: RunDirectory) -> None:
        self._settings = settings
        self._directory = directory
        self._name = queue.own_job().workers_name
        self._token = secrets.token_hex(4)  # tells our workers from those of an earlier start
        self._closed = threading.Event()
        self._cancel_all()
        directory.heartbeat_file.write_text(f"{self._token} 0")
        threading.Thread(target=self._beat, daemon=True).start()
        self._job_ids: dict[int, str] = {}
        self._since: dict[int, tuple[bool, float]] = {}  # whether it runs, and since when
        self._queue: dict[str, queue.QueuedJob] = {}
        self._asked_at = 0.0
        self._submit(range(settings.workers))

    def condition(self, index: int) -> Condition:
        now = time.monotonic()
        if now - self._asked_at > _ASK_SLURM_SECONDS:
            self._asked_at = now
            try:
                self._queue = queue.queued_jobs([self._name])
            except SlurmError as error:  # a busy controller is no reason to lose workers
                log.info("%s", error)
        job_id = self._job_ids[index]
        if (job := self._queue.get(job_id)) is None:
            return Condition(ended=f"left the queue as job {job_id}")
        if self._since[index][0] != job.running:
            self._since[index] = (job.running, now)
            log.warning("Worker %d, job %s, is %s", index, job_id, job.state.lower())
        since = self._since[index][1]
        if not job.running and now - since > self._settings.meet_timeout:
            raise WorkerError(
                f"The learner waited compute.meet_timeout={self._settings.meet_timeout:g} s for "
                f"worker {index}, whose job {job_id} is {job.state} ({job.reason})"
            )
        return Condition(since if job.running else None)

    def restart(self, index: int) -> None:
        queue.cancel([self._job_ids[index]])
        self._submit(range(index, index + 1))

    def close(self) -> None:
        self._closed.set()
        self._cancel_all()

    def _submit(self, workers: range) -> None:
        array = f"{workers[0]}-{workers[-1]}"
        request = worker_request(self._settings, self._directory, self._name, self._token, array)
        job_id = request.submit()
        for index in workers:
            self._job_ids[index] = f"{job_id}_{index}"
            self._queue[self._job_ids[index]] = queue.QueuedJob("PENDING", "just submitted")
            self._since[index] = (False, time.monotonic())

    def _cancel_all(self) -> None:
        queue.cancel([f"--name={self._name}"])

    def _beat(self) -> None:
        while not self._closed.wait(self._settings.learner_timeout / 10):
            with contextlib.suppress(OSError):
                self._directory.heartbeat_file.write_text(f"{self._token} {time.time()}")


def learner_address(setting: str | None) -> str:
    """Where other nodes reach this one."""
    if setting is None:
        # SLURM's node names need not resolve, but the address that it uses itself does.
        node = queue.slurm("scontrol", "show", "node", os.environ["SLURMD_NODENAME"])
        found = re.search(r"NodeAddr=(\S+)", node)
        return found[1] if found else socket.gethostname()
    for address in psutil.net_if_addrs().get(setting, []):
        if address.family == socket.AF_INET:
            return str(address.address)
    try:
        return socket.gethostbyname(setting)
    except OSError:
        raise SlurmError(
            f"compute.address={setting} is neither an IPv4 interface of "
            f"{socket.gethostname()} nor a host that it can resolve"
        ) from None
