"""Returns on the five MuJoCo tasks. Each run has one core, and the same command resumes them."""

import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import command_line

from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.system.machine import usable_cores

AGENTS = {
    "sac": "agent=sac",
    "crossq": "agent=crossq agent.critic_hidden=[256,256]",
    "xqc": "agent=xqc",
}
# The returns of random actions and of TD3 at 1M steps, on v4, from SimbaV2's result files.
REFERENCES = {
    "halfcheetah": (-289.4, 10_574),
    "hopper": (18.8, 3226),
    "walker2d": (2.8, 3946),
    "ant": (-70.3, 3942),
    "humanoid": (120.4, 5165),
}

Run = tuple[str, int]  # a task and a seed


def train(folder: Path, agent: str, budgets: dict[Run, int]) -> dict[Run, list[Row]]:
    """Takes each run at least as far as its budget, and returns its evaluations."""

    def one(run: Run) -> list[Row]:
        task, seed = run
        path = folder / agent / task / f"seed={seed}"
        metrics = RunDirectory(path).metrics_file
        budget = max([budgets[run], *(int(row["env_steps"]) for row in read_rows(metrics))])
        overrides = f"{AGENTS[agent]} env={task} seed={seed} train.env_steps={budget} "
        overrides += "compute=inprocess compute.cores=1 logging.progress=false"
        command = [sys.executable, "-m", "rlhydra.train", *overrides.split(), f"run_dir='{path}'"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [row for row in read_rows(metrics) if "eval/return" in row]

    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(budgets, pool.map(one, budgets), strict=True))


def first_at(rows: list[Row], key: str, value: float) -> Row:
    return next((row for row in rows if row[key] >= value), rows[-1])


def print_line(label: str, results: dict[Run, Row]) -> None:
    returns: dict[str, list[float]] = {}
    for (task, _), row in results.items():
        returns.setdefault(task, []).append(row["eval/return"])
    norm = statistics.mean(
        (statistics.mean(returns[task]) - random) / (td3 - random)
        for task, (random, td3) in REFERENCES.items()
        if task in returns
    )
    cells = [", ".join(f"{value:,.0f}" for value in values) for values in returns.values()]
    minutes = statistics.mean(row["seconds"] for row in results.values()) / 60
    print(f"| {label} | {' | '.join(cells)} | {norm:.2f} | {minutes:.1f} |", flush=True)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--tasks", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--steps", type=int, default=100_000)
    options = parser.parse_args()
    runs = [(task, seed) for task in options.tasks for seed in options.seeds]

    print(f"| Agent | {' | '.join(options.tasks)} | Norm | Minutes a run |")
    print("| --- " * (len(options.tasks) + 3) + "|")
    ends: dict[str, dict[Run, Row]] = {}
    for agent in options.agents:
        curves = train(options.folder, agent, dict.fromkeys(runs, options.steps))
        ends[agent] = {run: first_at(curves[run], "env_steps", options.steps) for run in runs}
        print_line(f"`{agent}`", ends[agent])

    # Where SAC was the faster, it goes on until it has had about as much time.
    if sac := ends.pop("sac", None):
        for agent, rows in ends.items():
            seconds = {run: rows[run]["seconds"] for run in runs}
            ratios = {run: max(1, seconds[run] / sac[run]["seconds"]) for run in runs}
            budgets = {run: math.ceil(options.steps * ratios[run] / 1000) * 1000 for run in runs}
            curves = train(options.folder, "sac", budgets)
            results = {run: first_at(curves[run], "seconds", seconds[run]) for run in runs}
            print_line(f"`sac` in the time of `{agent}`", results)


if __name__ == "__main__":
    main()
