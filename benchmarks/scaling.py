"""Collection from a slow environment by more and more workers, and what each costs the learner."""

import statistics
import time
from typing import Any, NamedTuple

import gymnasium
from harness import command_line, first_row, training

SLEEP_SECONDS = 0.01
STEPS_EACH = 50  # in an iteration
SETTLED_AFTER, ITERATIONS = 4, 30


class Sleepy(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(SLEEP_SECONDS)
        return self.env.step(action)


class Iteration(NamedTuple):
    seconds: float
    learner_seconds: float  # of CPU, in all of its threads


def measure(workers: int) -> Iteration:
    """Default SAC networks, and one update in an iteration however many workers there are."""
    size = workers * STEPS_EACH
    overrides = (
        "agent=sac env=halfcheetah env.wrappers=[{_target_:scaling.Sleepy}] eval.every=0 "
        f"compute.workers={workers} train.steps_per_iteration={size} train.warmup_steps=0 "
        f"train.updates_per_step={1 / size} logging.every={size}"
    )
    marks = []
    with training(overrides) as (process, run):
        for done in (SETTLED_AFTER * size, (SETTLED_AFTER + ITERATIONS) * size):
            row = first_row(process, run, lambda row, done=done: row["env_steps"] >= done)
            marks.append((row["seconds"], sum(process.cpu_times()[:2])))
    return Iteration(*((last - first) / ITERATIONS for first, last in zip(*marks, strict=True)))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("workers", nargs="*", type=int, default=[4, 16], help="besides 1")
    counts = [1, *parser.parse_args().workers]
    found = list(map(measure, counts))
    print("| Workers | Steps/s | Over one worker | Learner's CPU in an iteration, ms |")
    print("| --- | --- | --- | --- |")
    for workers, (seconds, learner) in zip(counts, found, strict=True):
        speed, ratio = workers * STEPS_EACH / seconds, workers * found[0].seconds / seconds
        print(f"| {workers} | {speed:,.0f} | {ratio:.1f} | {1000 * learner:.0f} |")
    cost = statistics.linear_regression(counts, [i.learner_seconds for i in found]).slope
    print(f"A worker costs {1000 * cost:.1f} ms an iteration, so that an iteration's")
    print(f"{found[0].seconds:.2f} s are used up by {found[0].seconds / cost:.0f} workers.")


if __name__ == "__main__":
    main()
