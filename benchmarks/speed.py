"""Steady-state training speed of rlhydra and its peers, in turn, on the same work.

The first round tries everything. The others repeat rlhydra, its variants, the baseline and the main
peer at its best thread count. Without --peers, rlhydra is timed alone.

make benchmark [ARGS="sac ppo --rounds 3 --baseline ../older-checkout --variant KEY=VALUE"]
"""

import argparse
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from harness import ask_peer, command_line, first_row, print_speeds, training
from workloads import WORKLOADS, Workload

from rlhydra.system.machine import cpu_type, usable_cores

_SCRIPTS = {"RLtools": "peer_rltools.py", "d3rlpy": "peer_offline.py", "Rejax": "peer_rejax.py"}
_PACKAGES = {"SBX": "sbx", "Stable-Baselines3": "stable_baselines3"}
Timers = dict[str, Callable[[], float]]


def time_rlhydra(work: Workload, dataset: str | None, more: str = "", **where: Any) -> float:
    unit, source = "env_steps", f"env=gym env.id={work.env} train.num_envs={work.num_envs}"
    if dataset:
        unit, source = "updates", f"env=none dataset.path={dataset}"
    agent = work.algorithm.lower().replace("+", "_")
    # The budget is larger than the work, so that no evaluation is timed.
    overrides = f"agent={agent} {source} {work.overrides} train.{unit}={2 * work.steps}"
    with training(
        f"{overrides} eval.every=0 logging.every={max(200, work.steps // 100)} {more}", **where
    ) as (process, run):
        first = first_row(process, run, lambda row: row[unit] >= work.settled_after)
        last = first_row(process, run, lambda row: row[unit] >= work.steps)
    return (last[unit] - first[unit]) / (last["seconds"] - first["seconds"])


def our_timers(
    work: Workload, dataset: str | None, options: argparse.Namespace
) -> tuple[Timers, Timers]:
    """Those for every round, and those for the first."""
    ours = functools.partial(time_rlhydra, work, dataset)
    repeated: Timers = {"rlhydra": ours}
    repeated |= {f"rlhydra, {more}": functools.partial(ours, more) for more in options.variant}
    if options.baseline and "env.vector" not in work.overrides:  # which it may not know
        repeated["baseline"] = functools.partial(ours, source=options.baseline)
    once: Timers = {}
    if options.one_core:
        alone = "compute=inprocess compute.workers=1"
        once["rlhydra, one core"] = functools.partial(ours, alone, cores=1)
    return repeated, once


def peer_timers(work: Workload, dataset: str | None, python: str, peer: str) -> Timers:
    """JAX takes every core by itself."""
    job = vars(work) | {"package": _PACKAGES.get(peer), "dataset": dataset}
    script = _SCRIPTS.get(peer, "peer.py")
    kernels = "SkylakeX" if "avx512f" in cpu_type() else "Haswell"
    counts = {peer: 1}
    if peer not in ("SBX", "Rejax"):
        counts = {f"{peer}, {n} thread(s)": n for n in sorted({1, usable_cores()})}
    return {
        name: functools.partial(
            ask_peer,
            python,
            script,
            job | {"torch_threads": n},
            OPENBLAS_NUM_THREADS=str(n),
            OPENBLAS_CORETYPE=kernels,
        )
        for name, n in counts.items()
    }


@contextmanager
def random_dataset(wanted: bool) -> Iterator[str | None]:
    rng, rows = np.random.default_rng(0), 100_000 * wanted
    with tempfile.NamedTemporaryFile(suffix=".npz") as data:
        np.savez(
            data.name,
            observations=rng.normal(size=(rows, 17)).astype(np.float32),
            actions=rng.uniform(-1, 1, (rows, 6)).astype(np.float32),
            rewards=rng.normal(size=rows).astype(np.float32),
            terminals=np.zeros(rows),
            timeouts=np.arange(rows) % 1000 == 999,
        )
        yield data.name if wanted else None


def compare(name: str, options: argparse.Namespace) -> None:
    work = WORKLOADS[name]
    with random_dataset("d3rlpy" in work.peers) as dataset:
        ours, once = our_timers(work, dataset, options)
        pythons = {p: options.rejax if p == "Rejax" else options.peers for p in work.peers}
        peers = [peer_timers(work, dataset, python, p) for p, python in pythons.items() if python]
        timers = ours | {name: timer for some in [*peers, once] for name, timer in some.items()}
        speeds = {name: [timer()] for name, timer in timers.items()}
        best = [max(main, key=speeds.__getitem__) for main in peers[:1]]
        for _ in range(1, options.rounds):
            for repeated in [*ours, *best]:
                speeds[repeated].append(timers[repeated]())
    print_speeds(name, "Updates/s" if dataset else "Steps/s", speeds)


def time_start(source: Path | None) -> float:
    started = time.monotonic()
    with training("agent=sac env=halfcheetah logging.every=50", source=source) as (process, run):
        first_row(process, run, lambda row: row["updates"] > 0)
        return time.monotonic() - started


def compare_starts(options: argparse.Namespace) -> None:
    sources = {"rlhydra": None} | ({"baseline": options.baseline} if options.baseline else {})
    rounds = [[time_start(source) for source in sources.values()] for _ in range(options.rounds)]
    print("\n| start | Seconds from the command to the end of the first updates | Median |")
    print("| --- | --- | --- |")
    for name, seconds in zip(sources, zip(*rounds, strict=True), strict=True):
        each = ", ".join(f"{value:.1f}" for value in seconds)
        print(f"| {name} | {each} | {statistics.median(seconds):.2f} |", flush=True)


def main() -> None:
    parts = ["start", *WORKLOADS]
    parser = command_line(__doc__)
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--rejax", help="the Python that has Rejax")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--baseline", type=os.path.abspath, help="another checkout of rlhydra")
    parser.add_argument("--variant", action="append", default=[], help="overrides to time as well")
    parser.add_argument("--one-core", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for part in options.parts or parts:
        compare_starts(options) if part == "start" else compare(part, options)


if __name__ == "__main__":
    main()
