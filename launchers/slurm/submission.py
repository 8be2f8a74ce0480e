"""Turns runs into sbatch requests: a job for one run, an array for many."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlhydra.config.schema import Config, Slurm, SlurmDistributed
from rlhydra.launchers.slurm.sbatch import Request
from rlhydra.runs.directory import Job, RunDirectory
from rlhydra.system.files import write_json

_LARGEST_ARRAY = 1000  # within SLURM's default MaxArraySize


def submit_runs(configs: Sequence[Config], scope: Path) -> None:
    """Submits those of these prepared runs that belong on SLURM."""
    for request, batch in _requests(configs, scope):
        runs = [RunDirectory.for_config(config) for config in batch]
        request.log_folder.mkdir(parents=True, exist_ok=True)
        write_json(Path(request.arguments[-1]), [str(run.path) for run in runs])
        job_id = request.submit()
        for index, run in enumerate(runs):
            run.record_job(Job(f"{job_id}_{index}" if request.array else job_id, request.name))


def check_requests(configs: Sequence[Config]) -> None:
    for request in _all_requests(configs, Path()):
        request.check()


def scripts(configs: Sequence[Config], scope: Path) -> list[str]:
    return [request.script() for request in _all_requests(configs, scope)]


def worker_request(
    settings: SlurmDistributed, run: RunDirectory, name: str, token: str, array: str
) -> Request:
    arguments = ["worker", str(run.path), token]
    logs = run.logs / "slurm"
    return Request(name, settings.worker_job, settings.signal_seconds, arguments, logs, array)


def _all_requests(configs: Sequence[Config], scope: Path) -> Iterator[Request]:
    """The learners' requests, and after each a sample of what it will submit for its workers."""
    for request, [config, *_] in _requests(configs, scope):
        yield request
        if isinstance(settings := config.compute, SlurmDistributed):
            run, array = RunDirectory(config.run_dir or scope), f"0-{settings.workers - 1}"
            yield worker_request(settings, run, "rlhydra-workers", "TOKEN", array)


def _requests(configs: Sequence[Config], scope: Path) -> Iterator[tuple[Request, list[Config]]]:
    alike: dict[str, tuple[Slurm, list[Config]]] = {}
    for config in configs:
        if isinstance(config.compute, Slurm):
            alike.setdefault(repr(config.compute), (config.compute, []))[1].append(config)
    logs = scope / "logs" / "slurm"
    for settings, group in alike.values():
        for at in range(0, len(group), _LARGEST_ARRAY):
            batch = group[at : at + _LARGEST_ARRAY]
            name = f"rlhydra-{secrets.token_hex(4)}"
            array = f"0-{len(batch) - 1}%{settings.max_parallel}" if len(batch) > 1 else None
            arguments = ["learner", str(logs / f"{name}.json")]
            yield Request(name, settings, settings.signal_seconds, arguments, logs, array), batch
