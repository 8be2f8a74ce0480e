"""What each special case in an update gains: the update's time without it, over the time with it.

Both forms are traced in this process, and are then timed in turn. By default TensorFlow has one
thread and the measure is CPU time, which other programs hardly disturb. `--two-cores` times those
that only share work between cores. It goes by the clock, so it needs a quiet machine.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

import numpy as np
from harness import command_line
from workloads import WORKLOADS

from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.composition import compose_config
from rlhydra.config.schema import Config
from rlhydra.engine.inputs import read_inputs
from rlhydra.envs.episodes import EnvState
from rlhydra.workers.messages import Collect
from rlhydra.workers.worker import Worker

if TYPE_CHECKING:
    from rlhydra.engine.model import Model


class Optimisation(NamedTuple):
    title: str
    workloads: tuple[str, ...]
    target: str  # a name under rlhydra
    without: Any  # what takes its place to turn the optimisation off


ON_ONE_CORE = [
    Optimisation(
        "oneDNN for transposed products",
        ("sac", "dqn_pixels"),
        "backend.kernels._onednn_wins",
        lambda node: node.op != "MatMul",
    ),
    Optimisation(
        "oneDNN for convolutions",
        ("dqn_pixels",),
        "backend.kernels._onednn_takes",
        lambda node, sizes: node.op == "MatMul",
    ),
    Optimisation(
        "oneDNN for transposing images",
        ("dqn_pixels",),
        "backend.kernels._transposes_images",
        lambda node: False,
    ),
    Optimisation(
        "XLA: a value as one of two columns",
        ("sac_small", "ppo"),
        "networks.layers.is_for_xla",
        lambda: False,
    ),
    Optimisation(
        "XLA: the loop carries the weights",
        ("sac_small", "ppo"),
        "backend.xla._is_matrix_variable",
        lambda handle: False,
    ),
]
ON_TWO_CORES = [
    Optimisation("Convolutions in chunks", ("dqn_pixels",), "backend.tracing._MAX_CHUNKS", 1),
    Optimisation(
        "TD3's actor on half batches",
        ("td3",),
        "agents.td3.Td3._side_by_side",
        lambda agent, batch: [batch],
    ),
]
UPDATES = {"sac": 10, "td3": 10, "sac_small": 50, "dqn_pixels": 2, "ppo": 0}  # 0: its epochs


def config_of(name: str) -> Config:
    work = WORKLOADS[name]
    task = f"agent={work.algorithm.lower()} env=gym env.id={work.env} train.env_steps={work.steps}"
    return compose_config(
        f"{task} train.num_envs={work.num_envs} {work.overrides} compute.workers=1".split()
    )


def ready_model(name: str) -> "Model":
    """The workload's, with an iteration's steps in its buffer and its update compiled."""
    from rlhydra.engine.agent_model import AgentModel

    config = config_of(name)
    inputs = read_inputs(config)
    with (
        closing(AgentModel(config, inputs)) as model,
        closing(Worker(config, inputs.spaces, 0, lambda: None)) as worker,
    ):
        states = [EnvState() for _ in range(config.train.num_envs)]
        model.add(worker.serve(Collect(0, 0, 256, False, model.weights(), False, states)).segments)
        model.train(UPDATES[name], np.random.default_rng(0))
    return model


def seconds(model: "Model", updates: int, clock: Callable[[], float]) -> float:
    started = clock()
    model.train(updates, np.random.default_rng(0))
    return clock() - started


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--two-cores", action="store_true")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    start_tensorflow(threads=2 if options.two_cores else 1)
    clock = time.perf_counter if options.two_cores else time.process_time
    usual: dict[str, Model] = {}
    print("\n| Optimisation | Workload | Time without it, over the time with it | Quartiles |")
    print("| --- | --- | --- | --- |")
    for title, workloads, target, without in ON_TWO_CORES if options.two_cores else ON_ONE_CORE:
        for name in workloads:
            if name not in usual:
                usual[name] = ready_model(name)
            with mock.patch(f"rlhydra.{target}", without):
                plain = ready_model(name)
            ratios = [
                seconds(plain, UPDATES[name], clock) / seconds(usual[name], UPDATES[name], clock)
                for _ in range(options.rounds)
            ]
            low, median, high = statistics.quantiles(ratios)
            print(f"| {title} | `{name}` | {median:.2f} | {low:.2f} to {high:.2f} |", flush=True)


if __name__ == "__main__":
    main()
