"""Memory of all of a run's processes, while it learns from a full default buffer on HalfCheetah.

The warm-up fills the buffer, so that this takes minutes instead of hours.
"""

import psutil
from harness import command_line, first_row, training

FULL, STRETCH = 1_000_000, 10_000
OVERRIDES = f"agent=sac env=halfcheetah train.warmup_steps={FULL} train.env_steps={2 * FULL}"


def resident_bytes(process: psutil.Process) -> int:
    return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--stretches", type=int, default=6, help=f"of {STRETCH:,} steps each")
    marks = [FULL + STRETCH * (1 + done) for done in range(parser.parse_args().stretches)]
    print("| Step | Resident MB, summed over processes |\n| --- | --- |")
    with training(f"{OVERRIDES} eval.every=0 logging.every={STRETCH}") as (process, run):
        for mark in marks:
            first_row(process, run, lambda row, mark=mark: row["env_steps"] >= mark)
            print(f"| {mark:,} | {resident_bytes(process) / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
