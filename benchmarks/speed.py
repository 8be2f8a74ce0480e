"""Steady-state training speed of rlhydra and its peers, in turn, on the same work.

make benchmark [ARGS="sac --rounds 3"]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhydra.launchers.cores import usable_cores
from rlhydra.runs.metrics import read_rows
from rlhydra.runs.provenance import cpu_model

ENV = "HalfCheetah-v5"


@dataclass(frozen=True)
class Workload:
    steps: int
    settled_after: int  # steps that cover warm-up, tracing and compiling, and are not timed
    num_envs: int
    overrides: str  # rlhydra's
    arguments: dict[str, Any]  # the peers'


WORKLOADS = {
    "sac": Workload(
        steps=4000,
        settled_after=1500,
        num_envs=1,
        overrides="train.warmup_steps=1000 agent.hidden=[256,256] agent.batch_size=256 "
        "train.updates_per_step=1",
        arguments={
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": [256, 256]},
            "batch_size": 256,
            "train_freq": 50,
            "gradient_steps": 50,
        },
    ),
    "ppo": Workload(
        steps=16 * 2048,
        settled_after=3 * 2048,
        num_envs=8,
        overrides="train.steps_per_iteration=2048 buffer.epochs=10 agent.batch_size=64 "
        "agent.hidden=[64,64]",
        arguments={
            "n_steps": 2048 // 8,
            "n_epochs": 10,
            "batch_size": 64,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}


def time_rlhydra(agent: str, work: Workload) -> float:
    with tempfile.TemporaryDirectory() as folder:
        overrides = f"agent={agent} env=gym env.id={ENV} train.env_steps={work.steps} "
        overrides += f"train.num_envs={work.num_envs} eval.every=0 eval.episodes=1 "
        overrides += f"logging.every=500 run_dir={folder} {work.overrides}"
        command = [sys.executable, "-m", "rlhydra.train", *overrides.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        *rows, _with_evaluation = read_rows(Path(folder, "metrics.jsonl"))
    first, *_, last = (row for row in rows if row["env_steps"] >= work.settled_after)
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def time_peer(python: str, package: str, torch_threads: int, agent: str, work: Workload) -> float:
    job = vars(work) | {"package": package, "algorithm": agent.upper(), "env": ENV}
    job["torch_threads"] = torch_threads
    command = [python, str(Path(__file__).with_name("peer.py")), json.dumps(job)]
    return float(subprocess.check_output(command, text=True).splitlines()[-1])


def compare(python: str, agent: str, rounds: int) -> None:
    work = WORKLOADS[agent]
    peers = {"SBX": ("sbx", 1)} | {
        f"Stable-Baselines3, {threads} thread(s)": ("stable_baselines3", threads)
        for threads in sorted({1, usable_cores()})
    }
    speeds: dict[str, list[float]] = {name: [] for name in ["rlhydra", *peers]}
    for _ in range(rounds):
        speeds["rlhydra"].append(time_rlhydra(agent, work))
        for name, (package, threads) in peers.items():
            speeds[name].append(time_peer(python, package, threads, agent, work))
    print(f"\n| {agent.upper()} | Steps/s in each round | rlhydra's median over this one |")
    print("| --- | --- | --- |")
    for name, values in speeds.items():
        ratio = statistics.median(speeds["rlhydra"]) / statistics.median(values)
        print(f"| {name} | {', '.join(f'{value:,.0f}' for value in values)} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", help=f"of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{ENV} on {usable_cores()} cores of {cpu_model()}")
    for agent in options.agents or WORKLOADS:
        compare(options.peers, agent, options.rounds)


if __name__ == "__main__":
    main()
