"""Stores an evaluation's plan, and plays what is left of it here or on SLURM."""

import secrets
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from rlhydra.config.schema import Slurm
from rlhydra.errors import ConfigError
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.sbatch import Request, largest_array, site_defaults
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.evaluations import Cell, Evaluation, Plan
from rlhydra.runs.launch_record import LaunchRecord
from rlhydra.runs.sweep import launch_lock
from rlhydra.system import slurm
from rlhydra.system.machine import usable_cores
from rlhydra.tools.sweeping.planning import make_plan, placement
from rlhydra.tools.sweeping.playing import MODULE, play_cells

_CELLS_FOR_A_CORE = 8  # of a job, or it would do little but start
_MOST_ERRORS = 5


def evaluate_many(
    folders: Sequence[Path],
    overrides: Sequence[str],
    out: Path,
    policy: str,
    episodes: int | None,
    seed: int,
) -> int:
    """Returns the command's exit code."""
    evaluation, compute = Evaluation(out), placement(overrides)
    if not evaluation.exists() and out.exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise ConfigError(f"--out: {out} is neither empty nor an earlier evaluation")
    plan = make_plan(folders, overrides, policy, episodes, seed)
    for run in plan.runs:
        if not run.policy_sha256:
            say(f"Left out: {run.path} is {run.status} {run.detail}".strip())
    if changed := sorted({name for run in plan.runs for name in run.changes}):
        say(f"Changed since training, and used as they are now: {', '.join(changed)}")
    if isinstance(compute, Slurm):
        request = _request(evaluation, len(evaluation.due(plan)), compute)
        if compute.dry_run:
            say(request.script())
            return 0
        request.check()
    with stop_signals() as stop, launch_lock(out).held():
        if _has_job(evaluation):
            if plan != evaluation.plan():
                raise ConfigError(f"--out: SLURM jobs are still playing another command's in {out}")
        else:
            _note_dropped(evaluation, plan)
            evaluation.store_plan(plan)
            if (due := evaluation.due(plan)) and isinstance(compute, Slurm):
                LaunchRecord(out).record_job(job := request.submit())
                say(f"Submitted {len(due):,} evaluations as job {job.id}")
            elif due:
                _play_here(evaluation, due, compute.cores or usable_cores(), stop)
        if compute.waits:
            _await_jobs(evaluation, stop)
        return _conclude(evaluation, plan) if not stop.received else stop.exit_code


def _note_dropped(evaluation: Evaluation, plan: Plan) -> None:
    earlier = evaluation.plan().cells() if evaluation.exists() else []
    if dropped := {cell.label for cell in earlier} - {cell.label for cell in plan.cells()}:
        say(
            f"{len(dropped):,} evaluations of the last command are not in this one, so a report "
            "will not show them. Their scores are kept: name their runs and values again."
        )


def _play_here(evaluation: Evaluation, due: list[Cell], cores: int, stop: StopRequest) -> None:
    ended = 0

    def show(cell: Cell) -> None:
        nonlocal ended
        ended, scores = ended + 1, evaluation.scores(cell)
        say(
            f"{ended}/{len(due)} {cell.label}: "
            + (f"{scores['mean']:,.6g}" if scores else "failed")
        )

    play_cells(evaluation, due, cores, stop, show)


def _request(evaluation: Evaluation, due: int, compute: Slurm) -> Request:
    most = min(compute.max_parallel, compute.max_queued or compute.max_parallel)
    most = most if compute.dry_run else min(most, largest_array(compute.cluster))
    tasks = max(1, min(most, -(-due // (compute.cpus * _CELLS_FOR_A_CORE))))
    return Request(
        name=f"rlhydra-evaluate-{secrets.token_hex(4)}",
        resources=compute,
        signal_seconds=min(compute.signal_seconds, compute.time_minutes * 30),
        arguments=["job", str(evaluation.path), str(tasks)],
        log_folder=evaluation.logs / "slurm",
        cluster=compute.cluster,
        array=f"0-{tasks - 1}",
        defaults=site_defaults(),
        gpus=compute.gpus,
        module=MODULE,
    )


def _has_job(evaluation: Evaluation) -> bool:
    if (job := LaunchRecord(evaluation.path).job()) is None:
        return False
    try:
        live = slurm.Queue(slurm.PATIENCE_SECONDS).live(job.cluster, job.user)
    except slurm.SlurmMissingError:  # the folder has been copied off the cluster
        return False
    return any(one.name == job.name for one in live)


def _await_jobs(evaluation: Evaluation, stop: StopRequest) -> None:
    for pause in slurm.pauses(1):
        if stop.received or not _has_job(evaluation):
            return
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline and not stop.received:
            time.sleep(0.1)


def _conclude(evaluation: Evaluation, plan: Plan) -> int:
    due, total = evaluation.due(plan), sum(bool(cell.run.policy_sha256) for cell in plan.cells())
    is_queued, failed = _has_job(evaluation), dict[str, Cell]()
    for cell in [] if is_queued else due:
        cause = evaluation.error(cell) or f"It was not played to its end; see {evaluation.logs}"
        failed.setdefault(cause.strip(), cell)
    for cause, cell in list(failed.items())[:_MOST_ERRORS]:
        say(f"Failed: {cell.label}\n{cause}")
    more = " Once the cause is mended, the same command plays the rest." if failed else ""
    say(f"{total - len(due):,} of {total:,} evaluations are done.{more}")
    if is_queued or len(due) < total:
        say(f"To draw them: rlhydra report {shlex.quote(str(evaluation.path))}")
    return int(bool(failed))
