"""Submits one tiny job, and reports what its nodes saw."""

import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from rlhydra.config.schema import Slurm, SlurmDistributed
from rlhydra.errors import SlurmError
from rlhydra.launchers.slurm.sbatch import Request
from rlhydra.runs.launch_record import Job
from rlhydra.runs.provenance import versions
from rlhydra.system import slurm
from rlhydra.system.files import tail
from rlhydra.system.locks import Lock
from rlhydra.tools.checking import site_probe
from rlhydra.tools.checking.findings import Finding
from rlhydra.tools.checking.site_probe import NodeReport

ACCEPTS = "SLURM takes the job"
SHARES = "The node shares this folder"
PYTHON = "Python starts on the node"
PACKAGES = "The node has the same packages, and imports TensorFlow and Reverb"
LOCKS = "Locks hold between this machine and the node"
GPU = "TensorFlow makes an update on the GPU"
SIGNAL = "The signal before the time limit arrives"
LINK = "One node reaches another"


def check_site(settings: Slurm, tell: Callable[[str], None]) -> Iterator[Finding]:
    """In the working directory, since that is where runs go. `tell` gets news while it waits."""
    with (
        tempfile.TemporaryDirectory(prefix="rlhydra-check-", dir=Path.cwd()) as name,
        Lock(Path(name, site_probe.LOCKED_FILE)).held(),
    ):
        request = _request(settings, folder := Path(name))
        try:
            job = request.submit()
        except SlurmError as error:
            yield Finding(
                ACCEPTS, "failed", str(error), "a key under compute that the site refuses."
            )
            return
        yield Finding(ACCEPTS, "passed", f"As job {job.id}")
        state = _wait_for(job, tell)
        files = sorted(folder.glob("[01].json"))
        nodes = [msgspec.json.decode(file.read_bytes(), type=NodeReport) for file in files]
        log = Path(str(job.log))
        if not log.exists():
            cause = "the nodes do not mount it. Work in a folder that they share."
            yield Finding(SHARES, "failed", f"The job was {state} and left nothing here", cause)
            return
        yield Finding(SHARES, "passed", str(Path.cwd()))
        if not nodes:
            cause = "the nodes lack this Python environment, or a line of compute.setup fails."
            yield Finding(PYTHON, "failed", tail(log).strip(), cause)
            return
        yield from _findings(settings, nodes, tail(log))


def _request(settings: Slurm, folder: Path) -> Request:
    resources = msgspec.structs.replace(settings, time_minutes=site_probe.MINUTES)
    address = settings.address if isinstance(settings, SlurmDistributed) else None
    return Request(
        name=f"rlhydra-check-{secrets.token_hex(4)}",
        resources=resources,
        signal_seconds=site_probe.SIGNAL_SECONDS,
        arguments=[str(folder), *([address] if address else [])],
        log_folder=folder,
        cluster=settings.cluster,
        gpus=settings.gpus,
        module=site_probe.__name__,
        nodes="1-2",  # two, if that does not delay it
    )


def _wait_for(submitted: Job, tell: Callable[[str], None]) -> str:
    """Returns how it ended."""
    told = None
    try:
        for pause in slurm.pauses(2, 10):
            time.sleep(pause)
            job = slurm.Queue(slurm.PATIENCE_SECONDS).jobs(submitted.cluster).get(str(submitted.id))
            if job is None or job.ended:
                break
            news = "runs, for about a minute" if job.running else f"is {job.state} ({job.reason})"
            if news != told and job.state != "COMPLETING":
                tell(f"Job {job.id} {(told := news)}")
    except BaseException:
        with suppress(SlurmError):
            slurm.cancel([submitted], patience=0)
        raise
    return job.state if job else "gone"


def _findings(settings: Slurm, nodes: list[NodeReport], log: str) -> Iterator[Finding]:
    first = nodes[0]
    yield Finding(PYTHON, "passed", f"{first.python} on {', '.join(node.node for node in nodes)}")
    ours, shown = versions(), ", ".join(map(" ".join, first.versions.items()))
    problems = [f"{node.node}: {node.import_error}" for node in nodes if node.import_error] + [
        f"{node.node} has {name} {node.versions.get(name)}, and {socket.gethostname()} {version}"
        for node in nodes
        for name, version in ours.items()
        if node.versions.get(name) != version
    ]
    if problems or first.device is None:
        cause = "a module to load in compute.setup, or too little compute.memory_gb."
        yield Finding(PACKAGES, "failed", "\n".join(problems) or log.strip(), cause)
    else:
        yield Finding(PACKAGES, "passed", shown)

    flock = {"held": "flock holds", "free": "flock holds on one node only"}.get(first.flock)
    remedy = "" if first.flock == "held" else ", so heartbeats alone keep a second writer out"
    yield Finding(LOCKS, "passed", (flock or f"There is no flock ({first.flock})") + remedy)

    yield _gpu(first, log) if settings.gpus else Finding(GPU, "skipped", "compute.gpus=0")

    if first.signalled_after is not None:
        early = 60 * site_probe.MINUTES - first.signalled_after
        asked = f"{site_probe.SIGNAL_SECONDS} s were asked for"
        yield Finding(SIGNAL, "passed", f"USR2 came about {early:.0f} s before it; {asked}")
    elif first.done:
        cause = "the site drops --signal. Runs then have only SLURM's KillWait to save in."
        yield Finding(SIGNAL, "failed", "No USR2 came", cause)
    else:
        yield Finding(SIGNAL, "failed", log.strip(), "the job was killed before it.")
    yield _link(settings, nodes)


def _gpu(node: NodeReport, log: str) -> Finding:
    if node.device in (None, "CPU"):
        cause = "rlhydra[gpu] is not installed, and compute.setup loads no CUDA 12 and cuDNN 8."
        return Finding(GPU, "failed", log.strip(), cause)
    if node.update_seconds is not None:
        took = f"its first update took {node.update_seconds:.1f} s"
        return Finding(GPU, "passed", f"{node.device}; {took}")
    problem = node.update_error or f"the update did not end within {site_probe.MINUTES} minutes"
    cause = (
        "TensorFlow 2.15 has no kernels for this GPU, or cuDNN 8 is missing. Choose an older "
        "model with compute.constraint, or set compute.gpus=0."
    )
    return Finding(GPU, "failed", f"{node.device}: {problem}\n{log}".strip(), cause)


def _link(settings: Slurm, nodes: list[NodeReport]) -> Finding:
    if nodes[0].nodes == 1:
        return Finding(LINK, "skipped", "The job got only one node")
    if nodes[-1].link:
        return Finding(
            LINK, "passed", f"{nodes[-1].node} reached {nodes[0].node} at {nodes[-1].link}"
        )
    errors = "; ".join(f"{node.node}: {node.link_error}" for node in nodes if node.link_error)
    if not isinstance(settings, SlurmDistributed):
        return Finding(LINK, "skipped", f"{errors}. Only compute=slurm_distributed needs it.")
    return Finding(
        LINK, "failed", errors, "a firewall, or a network that compute.address must name."
    )
