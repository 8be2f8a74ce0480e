"""SBX's default SAC until it reaches a return. Runs in the peers' environment.

The time that its evaluations take is not counted against it.
"""

import json
import math
import sys
import time
from typing import Any

from sbx import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV, EVERY, EPISODES, MAX_STEPS = "HalfCheetah-v5", 2500, 3, 1_000_000


def race(job: dict[str, Any]) -> dict[str, float]:
    model = SAC("MlpPolicy", ENV, seed=job["seed"])
    envs = make_vec_env(ENV, EPISODES, seed=1000 + job["seed"])
    best, seconds, resumed = -math.inf, 0.0, job["started"]
    while best < job["target"] and seconds < job["seconds"] and model.num_timesteps < MAX_STEPS:
        model.learn(EVERY, reset_num_timesteps=False)
        seconds += time.time() - resumed
        best = max(best, float(evaluate_policy(model, envs, EPISODES)[0]))
        resumed = time.time()
    return {"best": best, "seconds": seconds, "steps": model.num_timesteps}


if __name__ == "__main__":
    print(json.dumps(race(json.loads(sys.argv[1]))))
