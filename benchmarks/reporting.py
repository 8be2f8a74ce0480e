"""How long `rlhydra report` takes on 150 made-up runs of 1,000 rows and 100 evaluations each."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from harness import command_line

from rlhydra.config.composition import composed_values

ENVS = ["Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Humanoid-v5", "Walker2d-v5"]
STEPS = 1_000_000


def write_sweep(sweep: Path) -> None:
    rng, config = np.random.default_rng(0), composed_values([])
    grid = itertools.product(ENVS, [1e-4, 3e-4, 1e-3], [128, 256], range(5))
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


def main() -> None:
    command_line(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as sweep:
        write_sweep(Path(sweep))
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "rlhydra", "report", sweep], check=True)
        print(f"{time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    main()
