"""Times Rejax's PPO on its own CartPole. Runs in Rejax's environment; prints steps per second."""

import json
import sys
import time
from typing import Any

import jax
from rejax import PPO


def steps_per_second(job: dict[str, Any]) -> float:
    given = job["arguments"]
    algorithm = PPO.create(
        env=job["env"],
        num_envs=job["num_envs"],
        num_steps=given["n_steps"],
        num_epochs=given["n_epochs"],
        num_minibatches=job["num_envs"] * given["n_steps"] // given["batch_size"],
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        max_grad_norm=0.5,
        total_timesteps=job["steps"],
        eval_freq=job["steps"],
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: None)
    key, started = jax.random.PRNGKey(0), time.perf_counter()
    train = jax.jit(algorithm.train).lower(key).compile()
    compiled = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    seconds = time.perf_counter() - compiled
    print(f"Rejax compiled for {compiled - started:.1f} s, which is not counted.")
    return int(state.global_step) / seconds


if __name__ == "__main__":
    print(steps_per_second(json.loads(sys.argv[1])))
