"""A config cut down to a few iterations, with its agent, networks and environment as they are."""

import copy
from typing import Any

from rlhydra.config.parsing import parse, to_plain
from rlhydra.config.schema import Config

ITERATIONS = 6
UPDATES = 8  # in an iteration
_STEPS = 32  # of each environment in an iteration
_BATCH = 32
_IN_PROCESS = {"workers": 1, "cores": 1, "strategy": "none", "replicas": None}


def shrunken(config: Config, probe: dict[str, Any], with_worker: bool = False) -> Config:
    """`probe` is added as the last callback. Only the run with a worker keeps a Reverb buffer."""
    values = copy.deepcopy(to_plain(config))
    _shrink_training(config, values)
    values["eval"] |= {"every": 0, "episodes": 1}
    values["logging"] |= {"every": values["train"]["steps_per_iteration"], "progress": False}
    values["logging"] |= {"tensorboard": False}
    values["logging"]["wandb"]["project"] = None
    values["checkpoint"] = {"policy_snapshots": False, "code": False}
    values["checkpoint"]["every_seconds"] = 0 if probe["kill"] else 1e6
    values["callbacks"]["rlhydra check"] = probe
    values["compute"] = _IN_PROCESS | {"placement": "inprocess"}
    if with_worker:
        values["compute"] |= {"placement": "local", "worker_restarts": 0, "worker_timeout": 300}
    elif config.buffer.in_reverb:
        values["buffer"] = {key: values["buffer"][key] for key in ("capacity", "n_step")} | {
            "_target_": "rlhydra.buffers.uniform.UniformBuffer",
            "traits": {"regime": "off_policy", "priorities": False},
        }
    return parse(values)


def _shrink_training(config: Config, values: dict[str, Any]) -> None:
    train, agent, buffer = values["train"], values["agent"], values["buffer"]
    envs = min(2, config.train.num_envs)
    train |= {"num_envs": envs, "episodes_per_iteration": None, "target_return": None}
    train |= {"pretrain_updates": min(UPDATES, train["pretrain_updates"]), "stop_at": None}
    agent["batch_size"] = agent["batch_size"] and min(_BATCH, agent["batch_size"])
    if not config.collects:
        train |= {"steps_per_iteration": UPDATES, "updates": UPDATES * ITERATIONS}
    elif config.agent.traits.on_policy:
        train |= {"steps_per_iteration": envs * _STEPS, "env_steps": envs * _STEPS * ITERATIONS}
        if "epochs" in buffer:
            buffer["epochs"] = min(buffer["epochs"], UPDATES // envs)
    else:
        steps = min(envs * _STEPS, config.buffer.arguments.get("capacity", envs * _STEPS))
        item = config.agent.sequence_length if config.agent.recurrent else buffer.get("n_step")
        warmup = max(steps, envs * (item or 1))
        train |= {"steps_per_iteration": steps, "updates_per_step": UPDATES / steps}
        train |= {"warmup_steps": warmup, "env_steps": warmup + steps * ITERATIONS}
    for key in ("steps_per_iteration", "env_steps", "warmup_steps") if config.collects else ():
        train[key] *= config.env.action_repeat
    if train["updates_per_step"]:
        train["updates_per_step"] /= config.env.action_repeat
    for schedule in [*train["schedules"].values(), *values["env"]["curriculum"].values()]:
        gap = max(1, train[config.unit] // len(schedule["at"]))  # so that each point is reached
        schedule["at"] = [gap * point for point in range(len(schedule["at"]))]
