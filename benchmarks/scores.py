"""Returns on the five MuJoCo tasks. Each run has one core, and the same command resumes them."""

import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import HERE, command_line

from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.system.machine import usable_cores

SETTINGS = (
    "compute=inprocess compute.cores=1 logging.progress=false "
    "callbacks.clock._target_=cpu_clock.CpuClock"
)
# The returns of random actions and of TD3 at 1M steps, on v4, from SimbaV2's result files.
REFERENCES = {
    "halfcheetah": (-289.4, 10_574),
    "hopper": (18.8, 3226),
    "walker2d": (2.8, 3946),
    "ant": (-70.3, 3942),
    "humanoid": (120.4, 5165),
}
# Each one's steps, tasks and number of seeds.
AGENTS = {
    **dict.fromkeys(["xqc", "crossq_small", "sac"], (100_000, list(REFERENCES), 2)),
    "ppo": (1_000_000, ["hopper", "walker2d"], 3),
}
FIRST_CHOICE = "crossq_small"  # the others are also shown after as much CPU time as it took

Run = tuple[str, int]  # a task and a seed


def train(folder: Path, agent: str, steps: int, runs: list[Run]) -> dict[Run, list[Row]]:
    """Finishes each run, and returns its evaluations."""

    def one(run: Run) -> list[Row]:
        task, seed = run
        path = folder.absolute() / agent / task / f"seed={seed}"
        words = f"agent={agent} env={task} seed={seed} train.env_steps={steps} {SETTINGS}"
        command = [sys.executable, "-m", "rlhydra.train", *words.split(), f"run_dir='{path}'"]
        variables = os.environ | {"PYTHONPATH": f"{HERE.parent}{os.pathsep}{HERE}"}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=variables)
        return [row for row in read_rows(RunDirectory(path).metrics_file) if "eval/return" in row]

    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(runs, pool.map(one, runs), strict=True))


def first_after(rows: list[Row], seconds: float) -> Row:
    """Or the last one, of a run that took less time. The line's CPU minutes then show that."""
    return next((row for row in rows if row["cpu_seconds"] >= seconds), rows[-1])


def print_line(label: str, results: dict[Run, Row]) -> None:
    returns: dict[str, list[float]] = {task: [] for task in REFERENCES}
    for (task, _), row in results.items():
        returns[task].append(row["eval/return"])
    cells = [", ".join(f"{value:,.0f}" for value in values) for values in returns.values()]
    norm = ""
    if all(returns.values()):
        shares = (
            (statistics.mean(returns[task]) - random) / (td3 - random)
            for task, (random, td3) in REFERENCES.items()
        )
        norm = f"{statistics.mean(shares):.2f}"
    steps = statistics.mean(row["env_steps"] for row in results.values())
    minutes = statistics.mean(row["cpu_seconds"] for row in results.values()) / 60
    print(f"| {label} | {steps:,.0f} | {minutes:.1f} | {' | '.join(cells)} | {norm} |", flush=True)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", type=int, help="how many; by default 2, and 3 for ppo")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()

    print(f"| Agent | Steps | CPU minutes | {' | '.join(REFERENCES)} | Norm |")
    print("| --- " * (len(REFERENCES) + 4) + "|")
    curves = {}
    for agent in options.agents:
        steps, tasks, seeds = AGENTS[agent]
        runs = [
            (task, options.first_seed + at)
            for at in range(options.seeds or seeds)
            for task in tasks
        ]
        curves[agent] = train(options.folder, agent, steps, runs)
        print_line(f"`{agent}`", {run: rows[-1] for run, rows in curves[agent].items()})

    for slow in ("sac", "xqc"):
        if FIRST_CHOICE in curves and slow in curves:
            seconds = {run: rows[-1]["cpu_seconds"] for run, rows in curves[FIRST_CHOICE].items()}
            results = {run: first_after(rows, seconds[run]) for run, rows in curves[slow].items()}
            print_line(f"`{slow}` in the time of `{FIRST_CHOICE}`", results)


if __name__ == "__main__":
    main()
