"""Locks that hold across nodes, also where `flock` holds on one node only or not at all.

Whoever makes the next numbered claim, `NAME.7`, has the lock. Only one process can, on any file
system. It touches the claim as a heartbeat, and renames it to `NAME.7.free` when it leaves.
"""

import fcntl
import functools
import os
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from rlhydra.errors import RunDirectoryError, SlurmError
from rlhydra.system.files import disk_full_message, plain_name, read_bytes, retried
from rlhydra.system.slurm import Queue, SlurmMissingError, own_cluster

PATIENCE_SECONDS = 2.0  # a killed holder takes a moment to let go
BEAT_SECONDS = 5.0
SILENT_SECONDS = 60.0  # after which a holder on another machine counts as dead
_FREE = ".free"


class LockLostError(RunDirectoryError):
    """Another process took this one for dead, and holds the lock. Nothing more may be written."""


class Holder(msgspec.Struct, frozen=True):
    host: str = "an unknown host"
    pid: int = 0
    machine: str = ""  # within which `pid` means one process
    born: str = ""  # tells that process from a later one of the same id
    user: int = 0
    job: str | None = None  # its SLURM_JOB_ID
    inode: int | None = None  # of the claim, so that a copy of the folder is not held
    cluster: str | None = None  # of its job

    @property
    def is_here(self) -> bool:
        return self.machine == _this_machine()


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._claim: Path | None = None

    @contextmanager
    def held(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        """Waits that long for a live holder, and for a silent one until it counts as dead."""
        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(self.path.open("a"))
                folder = stack.enter_context(plain_name(self.path.parent))  # it may be renamed
                claim = self._claim = self._take(folder, file, patience)
            except OSError as error:
                raise RunDirectoryError(
                    f"Cannot write to {self.path.parent}: {error.strerror}"
                ) from None
            left = threading.Event()
            heart = threading.Thread(target=_beat, args=(claim, left), daemon=True)
            heart.start()
            try:
                yield
            finally:
                left.set()
                heart.join()
                self._claim = None
                with suppress(OSError):
                    claim.rename(claim.with_name(claim.name + _FREE))

    def require_kept(self) -> None:
        """Call before a write. A process that was suspended for long may have lost the lock."""
        if self._claim and not retried(self._claim.exists):
            raise LockLostError(
                f"{self.path.parent} was deleted, or taken over while this process was silent"
            )

    def is_held(self, queue: Queue | None = None) -> bool:
        return self.holder(queue) is not None

    def holder(self, queue: Queue | None = None) -> Holder | None:
        """Who holds it, or may: SLURM is asked about a silent holder, and may not answer."""
        if found := self._living(self._claims(self.path.parent), queue or Queue()):
            return found[0]
        try:
            with self.path.open() as file:  # the first release made no claims
                return Holder() if _is_flocked(file, fcntl.LOCK_SH) else None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _take(self, folder: Path, file: IO[str], patience: float) -> Path:
        began, first_beat = time.monotonic(), None
        queues: defaultdict[float, Queue] = defaultdict(Queue)  # a new one now and then
        while True:
            claims, queue = self._claims(folder), queues[time.monotonic() // SILENT_SECONDS]
            holder, beat = self._living(claims, queue) or (None, 0.0)
            if holder is None and not _is_flocked(file, fcntl.LOCK_EX):
                if claim := self._make_claim(folder, max(claims, default=(0,))[0] + 1):
                    return claim
                _is_flocked(file, fcntl.LOCK_UN)
            far = holder is not None and not holder.is_here
            first_beat = first_beat or beat
            silent = far and beat == first_beat and time.time() - beat <= SILENT_SECONDS
            if time.monotonic() - began > patience + (SILENT_SECONDS + 1) * silent:
                raise RunDirectoryError(_in_use(self.path.parent, holder))
            time.sleep(0.5 if far else 0.05)

    def _make_claim(self, folder: Path, number: int) -> Path | None:
        claim, pid = folder / f"{self.path.name}.{number}", os.getpid()
        with suppress(FileExistsError), ExitStack() as undo:
            with claim.open("xb", buffering=0) as file:
                undo.callback(claim.unlink, missing_ok=True)
                facts = (socket.gethostname(), pid, _this_machine(), _birth(pid) or "", os.getuid())
                job, inode = os.environ.get("SLURM_JOB_ID"), os.fstat(file.fileno()).st_ino
                try:
                    file.write(msgspec.json.encode(Holder(*facts, job, inode, own_cluster())))
                except OSError as error:
                    # An empty claim holds by its heartbeat, so `clean` can lock on a full disk.
                    if not disk_full_message(error):
                        raise
            others = [entry for entry in self._claims(folder) if entry[1] != claim]
            # Since we looked, others may have taken this number, and gone on to higher ones.
            if all(other < number for other, _ in others):
                for _, path in others:
                    path.unlink(missing_ok=True)
                undo.pop_all()
                return claim
        return None

    def _claims(self, folder: Path) -> list[tuple[int, Path]]:
        try:
            names = retried(lambda: os.listdir(folder))  # noqa: PTH208 - status does this often
        except (FileNotFoundError, NotADirectoryError):
            return []
        pattern = re.compile(rf"{re.escape(self.path.name)}\.(\d+)(\{_FREE})?")
        return [(int(m[1]), folder / m[0]) for name in names if (m := pattern.fullmatch(name))]

    def _living(self, claims: list[tuple[int, Path]], queue: Queue) -> tuple[Holder, float] | None:
        """The holder of the newest claim and its last heartbeat, unless it has left or died."""
        if not claims or (claim := max(claims)[1]).suffix == _FREE:
            return None
        try:
            text, facts = read_bytes(claim), retried(claim.stat)
        except FileNotFoundError:  # it has just been freed, or replaced
            return self._living(self._claims(claim.parent), queue)
        try:
            holder = msgspec.json.decode(text, type=Holder)
        except msgspec.DecodeError:  # it is being written, or the disk was full
            holder = Holder(inode=facts.st_ino)
        alive = holder.inode == facts.st_ino and _is_alive(holder, facts.st_mtime, queue)
        return (holder, facts.st_mtime) if alive else None


def _is_alive(holder: Holder, beat: float, queue: Queue) -> bool:
    if holder.is_here:
        return _birth(holder.pid) == holder.born
    if time.time() - beat <= SILENT_SECONDS:
        return True
    if holder.job is None:
        return False
    try:
        jobs = [job for job in queue.live(holder.cluster, holder.user) if job.number == holder.job]
    except SlurmError as error:
        return not isinstance(error, SlurmMissingError)
    # A job that started after the last heartbeat has been requeued since.
    return any(job.state != "PENDING" and (job.started or 0) <= beat for job in jobs)


def _in_use(folder: Path, holder: Holder | None) -> str:
    text = f"{folder} is in use by another process"
    if holder and holder.pid:
        text += f": {holder.pid} on {holder.host}"
    return text + (f", in SLURM job {holder.job}" if holder and holder.job else "")


def _beat(claim: Path, left: threading.Event) -> None:
    while not left.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.utime(claim)


@functools.cache
def _this_machine() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').stat().st_ino}"


def _birth(pid: int) -> str | None:
    """In ticks since the boot, which no setting of the clock changes. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] in b"ZX" else fields[19].decode()


def _is_flocked(file: IO[str], mode: int) -> bool:
    """By another process. Where there is no flock, the claims alone decide."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
