"""Steady-state training speed of rlhydra and its peers, in turn, on the same work.

Stable-Baselines3 and d3rlpy run in the first round only: they are far behind, and slow to time.

make benchmark [ARGS="sac --rounds 3"]
"""

import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from harness import ask_peer, command_line, first_row, print_speeds, training

from rlhydra.system.machine import usable_cores


@dataclass(frozen=True)
class Workload:
    steps: int  # or updates, offline
    settled_after: int  # steps that cover warm-up, tracing and compiling, and are not timed
    overrides: str  # rlhydra's
    arguments: dict[str, Any] = field(default_factory=dict)  # the peers'
    num_envs: int = 1
    env: str = "HalfCheetah-v5"


def replay(steps: int, every: int, updates: int, batch: int, env: str = Workload.env) -> Workload:
    return Workload(
        steps,
        settled_after=1000 + 10 * every,
        overrides=f"train.warmup_steps=1000 agent.hidden=[256,256] agent.batch_size={batch} "
        f"train.steps_per_iteration={every} train.updates_per_step={updates / every}",
        arguments={
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": [256, 256]},
            "batch_size": batch,
            "train_freq": every,
            "gradient_steps": updates,
        },
        env=env,
    )


ONLINE = {
    "sac": replay(3000, every=50, updates=50, batch=256),
    "td3": replay(3500, every=50, updates=50, batch=256),
    "dqn": replay(13_000, every=200, updates=50, batch=64, env="CartPole-v1"),
    "ppo": Workload(
        steps=13 * 2048,
        settled_after=3 * 2048,
        num_envs=8,
        overrides="train.steps_per_iteration=2048 buffer.epochs=10 agent.batch_size=64 "
        f"agent.hidden=[64,64] compute.workers={min(8, usable_cores())}",
        arguments={
            "n_steps": 2048 // 8,
            "n_epochs": 10,
            "batch_size": 64,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}
OFFLINE = {"td3_bc": Workload(1000, 250, "agent.hidden=[256,256] agent.batch_size=256")}


def time_rlhydra(work: Workload, unit: str, overrides: str) -> float:
    # The budget is larger than the work, so that no evaluation is timed.
    overrides += f" {work.overrides} train.{unit}={2 * work.steps} eval.every=0 logging.every=250"
    with training(overrides) as (process, run):
        first = first_row(process, run, lambda row: row[unit] >= work.settled_after)
        last = first_row(process, run, lambda row: row[unit] >= work.steps)
    return (last[unit] - first[unit]) / (last["seconds"] - first["seconds"])


def compare_online(python: str, agent: str, rounds: int) -> None:
    work, speeds = ONLINE[agent], defaultdict(list)
    peers = {"SBX": ("sbx", 1)} | {
        f"Stable-Baselines3, {threads} thread(s)": ("stable_baselines3", threads)
        for threads in sorted({1, usable_cores()})
    }
    overrides = f"agent={agent} env=gym env.id={work.env} train.num_envs={work.num_envs}"
    for done in range(rounds):
        speeds["rlhydra"].append(time_rlhydra(work, "env_steps", overrides))
        for name, (package, threads) in list(peers.items())[: 1 if done else None]:
            job = {"package": package, "algorithm": agent.upper(), "torch_threads": threads}
            speeds[name].append(ask_peer(python, "peer.py", vars(work) | job))
    print_speeds(agent, "Steps/s", speeds)


def compare_offline(python: str, agent: str, rounds: int) -> None:
    work, speeds = OFFLINE[agent], defaultdict(list)
    rng, rows = np.random.default_rng(0), 100_000
    with tempfile.NamedTemporaryFile(suffix=".npz") as data:
        np.savez(
            data.name,
            observations=rng.normal(size=(rows, 17)).astype(np.float32),
            actions=rng.uniform(-1, 1, (rows, 6)).astype(np.float32),
            rewards=rng.normal(size=rows).astype(np.float32),
            terminals=np.zeros(rows),
            timeouts=np.arange(rows) % 1000 == 999,
        )
        overrides = f"agent={agent} env=none dataset.path={data.name}"
        for done in range(rounds):
            speeds["rlhydra"].append(time_rlhydra(work, "updates", overrides))
            for threads in [] if done else sorted({1, usable_cores()}):
                job = vars(work) | {"dataset": data.name, "torch_threads": threads}
                speeds[f"d3rlpy, {threads} thread(s)"].append(
                    ask_peer(python, "peer_offline.py", job)
                )
    print_speeds(agent, "Updates/s", speeds)


def time_start(rounds: int) -> None:
    seconds = []
    for _ in range(rounds):
        started = time.monotonic()
        with training("agent=sac env=halfcheetah logging.every=50") as (process, run):
            first_row(process, run, lambda row: row["updates"] > 0)
            seconds.append(f"{time.monotonic() - started:.1f}")
    print(f"\nSeconds from the command to the end of the first updates: {', '.join(seconds)}")


def main() -> None:
    parts = ["start", *ONLINE, *OFFLINE]
    parser = command_line(__doc__, peers=True)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for part in options.parts or parts:
        if part == "start":
            time_start(options.rounds)
        else:
            compare = compare_online if part in ONLINE else compare_offline
            compare(options.peers, part, options.rounds)


if __name__ == "__main__":
    main()
