"""Memory of all of a run's processes, while it learns from a full default buffer on HalfCheetah.

The warm-up fills the buffer, so that this takes minutes instead of hours.
"""

import time

import psutil
from harness import command_line, training

OVERRIDES = (
    "agent=sac env=halfcheetah train.warmup_steps=1_000_000 train.env_steps=1_002_000 eval.every=0"
)


def resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def main() -> None:
    command_line(__doc__).parse_args()
    peak = 0
    with training(OVERRIDES) as (process, _):
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.1)
    print(f"Peak resident memory, summed over processes: {peak / 1e9:.2f} GB")
    raise SystemExit(process.returncode)


if __name__ == "__main__":
    main()
