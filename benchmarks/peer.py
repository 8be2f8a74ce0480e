"""Times one peer on one workload. Runs in the peers' environment; prints steps per second."""

import importlib
import json
import sys
import time
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Stopwatch(BaseCallback):
    """Notes the time whenever a collection starts, that is, after a whole round of updates."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[int, float]] = []

    def _on_rollout_start(self) -> None:
        self.marks.append((self.num_timesteps, time.perf_counter()))

    def _on_step(self) -> bool:
        return True


def steps_per_second(job: dict[str, Any]) -> float:
    torch.set_num_threads(job["torch_threads"])
    algorithm = getattr(importlib.import_module(job["package"]), job["algorithm"])
    env = make_vec_env(job["env"], job["num_envs"], seed=0)
    stopwatch = Stopwatch()
    model = algorithm(job["policy"], env, device="cpu", seed=0, **job["arguments"])
    model.learn(job["steps"], callback=stopwatch)
    steady = [mark for mark in stopwatch.marks if mark[0] >= job["settled_after"]]
    return (steady[-1][0] - steady[0][0]) / (steady[-1][1] - steady[0][1])


if __name__ == "__main__":
    print(steps_per_second(json.loads(sys.argv[1])))
