"""Plays an evaluation's cells, each in a process of its own, as a single command would.

python -m rlhydra.tools.sweeping.playing ROLE FOLDER ..., where those are one of:

cell FOLDER PLACE   one cell, such as 3,0
job FOLDER TASKS    a share of the cells, as one task of a SLURM array
"""

import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rlhydra.errors import RlhydraError
from rlhydra.launchers.children import ForkServers
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.job import requeue
from rlhydra.launchers.slurm.sbatch import repeat_early_signal
from rlhydra.redaction import masked_text
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.evaluations import Cell, Evaluation
from rlhydra.system.files import tail, write_text
from rlhydra.system.machine import usable_cores
from rlhydra.system.processes import Child, describe_exit
from rlhydra.system.stop_signals import was_stopped
from rlhydra.system.streams import guard_output

MODULE = "rlhydra.tools.sweeping.playing"
_POLL_SECONDS = 0.05


def play_cells(
    evaluation: Evaluation,
    cells: Sequence[Cell],
    cores: int,
    stop: StopRequest,
    on_end: Callable[[Cell], None] = lambda cell: None,
) -> None:
    """Until all have ended, or a signal has come. Then those under way are dropped."""
    waiting, playing = deque(cells), dict[Child, Cell]()
    folder = evaluation.plan().working_directory
    with ExitStack() as stack:
        servers = stack.enter_context(closing(ForkServers()))
        stack.callback(_kill, playing)
        while (waiting or playing) and not stop.received:
            while waiting and len(playing) < cores:
                cell = waiting.popleft()
                try:
                    playing[_start(evaluation, cell, folder, servers)] = cell
                except RlhydraError as error:
                    write_text(evaluation.error_file(cell), str(error))
                    on_end(cell)
            time.sleep(_POLL_SECONDS)
            for child in [child for child in playing if child.process.poll() is not None]:
                child.kill()
                _note_crash(evaluation, cell := playing.pop(child), child.process.returncode)
                on_end(cell)


def _kill(children: Iterable[Child]) -> None:
    for child in children:
        child.kill()


def _start(evaluation: Evaluation, cell: Cell, folder: str, servers: ForkServers) -> Child:
    run, search_path = RunDirectory(cell.run.path), [folder, *filter(None, sys.path)]
    evaluation.error_file(cell).unlink(missing_ok=True)
    forks = servers.forks_for(run, search_path, variables := run.env_set())
    arguments = ["cell", str(evaluation.path), ",".join(map(str, cell.place))]
    return Child(MODULE, arguments, _log(evaluation, cell), folder, search_path, variables, forks)


def _log(evaluation: Evaluation, cell: Cell) -> Path:
    return evaluation.logs / f"{cell.name}.log"


def _note_crash(evaluation: Evaluation, cell: Cell, exit_code: int) -> None:
    if exit_code and not was_stopped(exit_code) and not evaluation.error(cell):
        words = f"{tail(_log(evaluation, cell))}\nIts process {describe_exit(exit_code)}"
        write_text(evaluation.error_file(cell), masked_text(words.strip()))


def _play_cell(evaluation: Evaluation, place: str) -> int:
    from rlhydra.tools.evaluating import evaluate
    from rlhydra.tools.sweeping.planning import policy_sha256

    plan = evaluation.plan()
    cell = plan.cell(tuple(map(int, place.split(","))))
    run, overrides = RunDirectory(cell.run.path), [choice.override for choice in cell.choices]
    try:
        scores = evaluate(run, overrides, plan.policy, plan.episodes, plan.seed, None)
        now = policy_sha256(run, plan.policy), scores["changed_code"]
        if now != (cell.run.policy_sha256, cell.run.changes):
            raise RlhydraError(
                "Its policy, code or data has changed meanwhile. Repeat the command."
            )
    except Exception as error:
        cause = str(error) if isinstance(error, RlhydraError) else traceback.format_exc()
        write_text(evaluation.error_file(cell), masked_text(cause))
        return 1
    evaluation.store_scores(cell, scores)
    return 0


def _play_share(evaluation: Evaluation, tasks: str) -> int:
    plan = evaluation.plan()
    names = {c.name for c in plan.cells()[int(os.environ["SLURM_ARRAY_TASK_ID"]) :: int(tasks)]}
    with stop_signals() as stop:
        repeat_early_signal()
        own = [cell for cell in evaluation.due(plan) if cell.name in names]
        play_cells(evaluation, own, usable_cores(), stop)
        left = [cell for cell in own if evaluation.scores(cell) is None]
        # A job that has finished no cell within its time limit would never do so.
        if stop.received and left and (len(left) < len(own) or not _ran_out_of_time(stop)):
            return requeue(stop)
    return int(bool(left))


def _ran_out_of_time(stop: StopRequest) -> bool:
    return stop.received == signal.SIGUSR2


if __name__ == "__main__":
    guard_output()
    role = {"cell": _play_cell, "job": _play_share}[sys.argv[1]]
    sys.exit(role(Evaluation(Path(sys.argv[2])), sys.argv[3]))
