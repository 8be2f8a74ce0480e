"""The work that rlhydra and its peers are timed on: the same networks, batches and updates."""

from dataclasses import dataclass, field, replace
from typing import Any

from rlhydra.system.machine import usable_cores


@dataclass(frozen=True)
class Workload:
    algorithm: str
    steps: int  # or updates, offline
    settled_after: int  # steps that cover warm-up, tracing and compiling, and are not timed
    overrides: str  # rlhydra's
    peers: tuple[str, ...] = ("SBX", "Stable-Baselines3")  # the first is timed in every round
    arguments: dict[str, Any] = field(default_factory=dict)  # of those two
    rltools: dict[str, Any] = field(default_factory=dict)
    num_envs: int = 1
    env: str = "HalfCheetah-v5"
    policy: str = "MlpPolicy"


def replay(
    algorithm: str, steps: int, every: int, updates: int, batch: int, hidden: list[int]
) -> Workload:
    return Workload(
        algorithm,
        steps,
        settled_after=1000 + 10 * every,
        overrides=f"train.warmup_steps=1000 agent.hidden={str(hidden).replace(' ', '')} "
        f"agent.batch_size={batch} train.steps_per_iteration={every} "
        f"train.updates_per_step={updates / every}",
        arguments={
            "learning_starts": 1000,
            "buffer_size": 2 * steps,
            "policy_kwargs": {"net_arch": hidden},
            "batch_size": batch,
            "train_freq": every,
            "gradient_steps": updates,
        },
    )


def rollouts(iterations: int, steps: int, epochs: int, batch: int, hidden: list[int]) -> Workload:
    return Workload(
        "PPO",
        iterations * steps,
        settled_after=max(1, iterations // 5) * steps,
        num_envs=8,
        overrides=f"train.steps_per_iteration={steps} buffer.epochs={epochs} "
        f"agent.batch_size={batch} agent.hidden={str(hidden).replace(' ', '')}",
        arguments={
            "n_steps": steps // 8,
            "n_epochs": epochs,
            "batch_size": batch,
            "policy_kwargs": {"net_arch": hidden},
        },
    )


def on_pixels(work: Workload, more: str = "") -> Workload:
    """With the Nature encoder, and nothing but a linear layer after it."""
    return replace(
        work,
        overrides=f"{work.overrides} {more}",
        peers=("Stable-Baselines3",),
        env="pixel_env:Pixels-v0",
        policy="CnnPolicy",
    )


def vector_cartpole(iterations: int, envs: int, steps: int) -> Workload:
    """4 epochs of 4 minibatches, with the normalisation and the entropy bonus that Rejax has."""
    rollout = envs * steps
    work = rollouts(iterations, rollout, epochs=4, batch=rollout // 4, hidden=[64, 64])
    more = "agent.normalize_observations=false agent.normalize_rewards=false"
    more += " agent.entropy_weight=0.01 env.vector=true compute=inprocess"
    return replace(
        work,
        overrides=f"{work.overrides} {more}",
        peers=("Rejax",),
        arguments=work.arguments | {"n_steps": steps},
        num_envs=envs,
        env="CartPole-v1",
    )


_PPO = rollouts(20, steps=2048, epochs=10, batch=64, hidden=[64, 64])
WORKLOADS = {
    "sac": replay("SAC", 3000, every=50, updates=50, batch=256, hidden=[256, 256]),
    "sac_small": replace(
        replay("SAC", 8000, every=50, updates=50, batch=128, hidden=[64, 64]),
        peers=("RLtools",),
        rltools={"ACTOR_BATCH_SIZE": 128, "CRITIC_BATCH_SIZE": 128, "N_WARMUP_STEPS": 1000},
    ),
    "td3": replay("TD3", 3500, every=50, updates=50, batch=256, hidden=[256, 256]),
    "dqn": replace(
        replay("DQN", 13_000, every=200, updates=50, batch=64, hidden=[256, 256]),
        env="CartPole-v1",
    ),
    "ppo": _PPO,
    "ppo_relu": replace(
        _PPO,
        overrides=f"{_PPO.overrides} agent.activation=relu",
        peers=("RLtools",),
        rltools={
            "N_ENVIRONMENTS": 8,
            "ON_POLICY_RUNNER_STEPS_PER_ENV": 256,
            "N_EPOCHS": 10,
            "BATCH_SIZE": 64,
            "NORMALIZE_OBSERVATIONS": True,
        },
    ),
    "ppo_vector": vector_cartpole(200, envs=64, steps=64),
    "ppo_vector_small": vector_cartpole(400, envs=4, steps=128),
    "ppo_pixels": on_pixels(
        rollouts(4, steps=1024, epochs=4, batch=256, hidden=[]),
        f"network.share_encoder=true compute.workers={min(8, usable_cores())}",
    ),
    "dqn_pixels": on_pixels(replay("DQN", 2400, every=40, updates=10, batch=32, hidden=[])),
    "td3_bc": Workload(
        "TD3+BC", 1000, 250, "agent.hidden=[256,256] agent.batch_size=256", peers=("d3rlpy",)
    ),
}
