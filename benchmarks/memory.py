"""Peak memory of all of a run's processes, with a full default buffer on HalfCheetah.

The warm-up fills the buffer, so that this takes minutes instead of hours.
"""

import sys
import tempfile
import time

import psutil

OVERRIDES = (
    "agent=sac env=halfcheetah train.warmup_steps=1_000_000 train.env_steps=1_002_000 "
    "eval.every=0 logging.progress=false"
)


def resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlhydra.train", *OVERRIDES.split(), f"run_dir={folder}"]
        run, peak = psutil.Popen(command), 0
        while run.poll() is None:
            peak = max(peak, resident_bytes(run))
            time.sleep(0.1)
    print(f"Peak resident memory, summed over processes: {peak / 1e9:.2f} GB")
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
