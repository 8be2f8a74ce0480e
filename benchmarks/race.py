"""Wall time from the command to a return of 4,000 on HalfCheetah, against SBX's default SAC."""

import math
import statistics
import time

from harness import ask_peer, command_line, first_row, training

TARGET = 4000


def time_rlhydra(seed: int) -> float:
    started = time.monotonic()
    with training(f"experiment=halfcheetah_fast seed={seed}") as (process, run):
        try:
            row = first_row(process, run, lambda row: row.get("eval/return", 0) >= TARGET)
        except LookupError as error:
            print(f"rlhydra, seed {seed}: {error}")
            return math.inf
        seconds = time.monotonic() - started
    print(f"rlhydra, seed {seed}: {seconds:.0f} s, at {row['env_steps']:,} steps", flush=True)
    return seconds


def main() -> None:
    parser = command_line(__doc__, peers=True)
    parser.add_argument(
        "--patience",
        type=float,
        default=math.inf,
        help="stop SBX after this many times rlhydra's median, which gives a lower bound",
    )
    options, seeds = parser.parse_args(), range(3)
    ours = statistics.median(map(time_rlhydra, seeds))
    limit, theirs = options.patience * ours, []
    for seed in seeds:
        job = {"seed": seed, "target": TARGET, "seconds": limit, "started": time.time()}
        found = ask_peer(options.peers, "peer_race.py", job)
        theirs.append(found["seconds"] if found["best"] >= TARGET else math.inf)
        print(
            "SBX, seed {seed}: {best:,.0f} at best in {seconds:.0f} s, {steps:,} steps".format(
                seed=seed, **found
            ),
            flush=True,
        )
    ratio = statistics.median(theirs) / ours
    print(f"{ratio:.1f}x sooner" if ratio < math.inf else f"Over {options.patience:g}x sooner")


if __name__ == "__main__":
    main()
