"""What the diagnostics cost: an iteration's CPU time with them, over the time without them.

Both forms are traced in this process, on one thread, and then make whole iterations in turn.
"""

import statistics
import time
from contextlib import ExitStack, nullcontext
from unittest import mock

import numpy as np
from harness import command_line
from optimisations import config_of

from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.budget import Budget
from rlhydra.config.schema import Config
from rlhydra.engine.inputs import read_inputs
from rlhydra.engine.observing import observe_inputs, observe_steps
from rlhydra.envs.episodes import EnvState
from rlhydra.runs.observed import Observed
from rlhydra.workers.messages import Collect
from rlhydra.workers.worker import Worker

WORKLOADS = (
    "sac",
    "sac_small",
    "td3",
    "dqn",
    "ppo",
    "ppo_vector",
    "ppo_vector_small",
    "dqn_pixels",
)
STEPS_OF_A_ROW = 1000  # the default of logging.every


def without_diagnostics() -> ExitStack:
    stack = ExitStack()
    stack.enter_context(mock.patch("rlhydra.engine.agent_model.optimizers_of", lambda _: {}))
    stack.enter_context(mock.patch("rlhydra.agents.rollouts.RolloutAgent._log_fit"))
    stack.enter_context(mock.patch("tensorflow.math.is_finite", lambda _: True))
    return stack


class Loop:
    def __init__(self, config: Config, watched: bool) -> None:
        from rlhydra.engine.agent_model import AgentModel

        inputs = read_inputs(config)
        with nullcontext() if watched else without_diagnostics():
            self.model = AgentModel(config, inputs)
        self._spaces, self._worker = inputs.spaces, Worker(config, inputs.spaces, 0, lambda: None)
        self._budget = Budget(config.train, 1)
        observe_inputs(observed := Observed(), inputs)
        self._observed = observed if watched else None
        self._states, self._iteration = [EnvState() for _ in range(config.train.num_envs)], 0

    def seconds(self) -> float:
        started, model, steps = time.process_time(), self.model, self._budget.iteration_steps
        count, at = steps // len(self._states), self._iteration
        order = Collect(at, at * steps, count, False, model.weights(), False, self._states)
        model.add(segments := self._worker.serve(order).segments)
        model.train(self._budget.updates_per_iteration, np.random.default_rng(at))
        if self._observed:
            observe_steps(self._observed, self._spaces, segments)
            if at % max(1, STEPS_OF_A_ROW // steps) == 0:
                model.weight_norms()
        self._iteration += 1
        return time.process_time() - started


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    start_tensorflow(threads=1)
    print("\n| Workload | Time with them, over the time without | Quartiles | Equal weights |")
    print("| --- | --- | --- | --- |")
    for name in options.workloads:
        watched, bare = (Loop(config_of(name), watched) for watched in (True, False))
        ratios = [watched.seconds() / bare.seconds() for _ in range(1 + options.rounds)][1:]
        low, median, high = statistics.quantiles(ratios)
        equal = watched.model.weights_sha256() == bare.model.weights_sha256()
        print(f"| `{name}` | {median:.3f} | {low:.3f} to {high:.3f} | {equal} |", flush=True)


if __name__ == "__main__":
    main()
