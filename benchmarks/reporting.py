"""The time and memory of `rlhydra report` on made-up runs of 1,000 rows and 100 evaluations."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml
from harness import HERE, command_line

from rlhydra.config.composition import composed_values

ENVS = ["Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Humanoid-v5", "Walker2d-v5"]
STEPS = 1_000_000


def write_sweep(sweep: Path, seeds: int) -> None:
    rng, config = np.random.default_rng(0), composed_values([])
    grid = itertools.product(ENVS, [1e-4, 3e-4, 1e-3], [128, 256], range(seeds))
    for number, (env, rate, batch, seed) in enumerate(grid):
        config["env"]["id"], config["seed"] = env, seed
        config["agent"] |= {"learning_rate": rate, "batch_size": batch}
        rows = [
            {"env_steps": step, "updates": step, "seconds": step / (200 + seed)}
            | {f"loss/{name}": rng.random() for name in range(14)}
            | ({} if step % 10_000 else {"eval/return": rng.normal(step / 300, 300)})
            for step in range(1000, STEPS + 1, 1000)
        ]
        manifest = {"format_version": 1, "status": "finished", "progress": STEPS, "budget": STEPS}
        manifest["eval_return"] = rows[-1]["eval/return"]
        (run := sweep / str(number)).mkdir()
        (run / "config.yaml").write_text(yaml.safe_dump(config))
        (run / "run.json").write_text(json.dumps(manifest))
        (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def measure(sweep: str, source: Path) -> str:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "rlhydra", "report", sweep, "--out", out]
        variables = os.environ | {"PYTHONPATH": str(source)}
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=source, env=variables)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit("The report failed")
    return f"{used.ru_utime + used.ru_stime:.1f} CPU seconds, {used.ru_maxrss / 1e3:,.0f} MB"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 50], help="for 30 settings")
    parser.add_argument("--beside", type=Path, help="another checkout, to measure in turn")
    options = parser.parse_args()
    sources = [HERE.parent, *filter(None, [options.beside])]
    for seeds in options.seeds:
        with tempfile.TemporaryDirectory() as sweep:
            write_sweep(Path(sweep), seeds)
            for source in sources:
                print(f"{30 * seeds:,} runs, {source}: {measure(sweep, source.resolve())}")


if __name__ == "__main__":
    main()
