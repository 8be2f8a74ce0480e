"""The speed that a workload would have if it spent time on its environment and products alone.

Both are timed on one core, at their best, and are then taken to divide evenly among the cores.
"""

import itertools
import timeit

import gymnasium
import numpy as np
from harness import command_line
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS

from rlhydra.system.machine import usable_cores

Layers = list[int]  # the operations of each, for one row
_NATURE = [2 * 20**2 * 32 * 256, 2 * 9**2 * 64 * 512, 2 * 7**2 * 64 * 576, 2 * 3136 * 512]


def mlp(*widths: int) -> Layers:
    return [2 * before * after for before, after in itertools.pairwise(widths)]


def trained(layers: Layers) -> int:
    """Forwards, and back to the weights and to each layer's input but the first."""
    return 3 * sum(layers) - layers[0]


def sac(width: int, batch: int) -> int:
    actor, critic = mlp(17, width, width, 12), mlp(23, width, width, 1)
    # Two targets, and for the actor's loss two passes forwards and one back.
    return batch * (sum(actor) + trained(actor) + 2 * trained(critic) + 5 * sum(critic))


def ppo(actor: Layers, critic: Layers, epochs: int) -> int:
    return epochs * (trained(actor) + trained(critic)) + sum(actor) + sum(critic)


_PPO = ppo(mlp(17, 64, 64, 6), mlp(17, 64, 64, 1), epochs=10)
OPERATIONS_PER_STEP = {
    "sac_small": sac(64, batch=128),
    "sac": sac(256, batch=256),
    "ppo_relu": _PPO,
    "ppo": _PPO,
    "ppo_pixels": 4 * trained(_NATURE) + 2 * sum(_NATURE),
    "dqn_pixels": 32 // 4 * (trained(_NATURE) + 2 * sum(_NATURE)) + sum(_NATURE),
}


def operations_per_second(size: int = 1024) -> float:
    matrix = np.ones((size, size), np.float32)
    with threadpool_limits(1):
        return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=100))


def seconds_per_step(name: str, steps: int = 100) -> float:
    with gymnasium.make(name, disable_env_checker=True) as env:
        actions = [env.action_space.sample() for _ in range(steps)]
        times = timeit.repeat(lambda: list(map(env.step, actions)), env.reset, number=1, repeat=200)
    return min(times) / steps


def main() -> None:
    command_line(__doc__).parse_args()
    rate = operations_per_second()
    print(f"One core multiplies matrices at {rate / 1e9:.0f} GFLOPS\n")
    print("| Workload | Environment, µs a step | Products, µs a step | Limit, steps/s |")
    print("| --- | --- | --- | --- |")
    for name, operations in OPERATIONS_PER_STEP.items():
        stepping, products = seconds_per_step(WORKLOADS[name].env), operations / rate
        limit = usable_cores() / (stepping + products)
        print(f"| {name} | {stepping * 1e6:,.0f} | {products * 1e6:,.0f} | {limit:,.0f} |")


if __name__ == "__main__":
    main()
