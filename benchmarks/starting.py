"""What each further run of a local sweep costs, beyond its training.

python benchmarks/starting.py [--baseline ../older-checkout]
"""

import os
import tempfile
import time
from pathlib import Path

from harness import HERE, command_line, start_command

from rlhydra.runs.sweep import runs_in

RUNS = 12
# Each run asks for every core, so that they follow one another.
TINY = "env=pendulum agent.hidden=[16] agent.batch_size=16 train.env_steps=600 eval.every=0"
TINY += " train.warmup_steps=100 eval.episodes=1 train.compiler=graph compute.cores=1000"


def sweep(source: Path, runs: int) -> tuple[float, float]:
    """The seconds of the whole command, and of its runs' training."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        start_command(source, f"-m {TINY} seed=range({runs}) hydra.sweep.dir={folder}").wait()
        seconds = time.monotonic() - started
        manifests = [run.manifest() for run in runs_in(Path(folder))]
    assert [manifest.finished for manifest in manifests] == [True] * runs
    return seconds, sum(manifest.seconds for manifest in manifests)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--baseline", type=os.path.abspath, help="another checkout of rlhydra")
    sources = {"rlhydra": HERE.parent, "baseline": parser.parse_args().baseline}
    print(f"\n| | Seconds for one run | For {RUNS} | For each further run, beyond its training |")
    print("| --- | --- | --- | --- |")
    for name, source in sources.items():
        if source:
            (one, its_training), (all_runs, training) = (sweep(source, n) for n in (1, RUNS))
            each = (all_runs - training - (one - its_training)) / (RUNS - 1)
            print(f"| {name} | {one:.1f} | {all_runs:.1f} | {each:.1f} |", flush=True)


if __name__ == "__main__":
    main()
