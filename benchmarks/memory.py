"""Memory of all of a run's processes, while SAC learns from a full buffer on HalfCheetah.

The warm-up fills the buffer, so that this takes minutes instead of hours.
"""

import psutil
from harness import command_line, first_row, training


def resident_bytes(process: psutil.Process) -> int:
    return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--capacity", type=int, default=1_000_000, help="of the buffer")
    parser.add_argument("--stretch", type=int, default=10_000, help="steps between readings")
    parser.add_argument("--stretches", type=int, default=6)
    options = parser.parse_args()
    full, stretch = options.capacity, options.stretch
    marks = [full + stretch * (1 + done) for done in range(options.stretches)]
    overrides = (
        f"agent=sac env=halfcheetah buffer.capacity={full} train.warmup_steps={full} "
        f"train.env_steps={2 * marks[-1]} eval.every=0 logging.every={stretch}"
    )
    print("| Step | Resident MB, summed over processes |\n| --- | --- |")
    with training(" ".join([overrides, *options.overrides])) as (process, run):
        for mark in marks:
            first_row(process, run, lambda row, mark=mark: row["env_steps"] >= mark)
            print(f"| {mark:,} | {resident_bytes(process) / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
