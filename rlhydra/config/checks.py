"""Rules that involve more than one key."""

import itertools
import re

from rlhydra.config.compiler import obstacle_to_xla
from rlhydra.config.network_checks import check_network, takes_networks
from rlhydra.config.schedules import check_schedules
from rlhydra.config.schema import Config, Env, Init, Slurm, SlurmDistributed, WorkerJob
from rlhydra.errors import ConfigError

_USUAL_BUFFERS = {"off_policy": "uniform", "on_policy": "rollout", "offline": "dataset"}
_GOING_ONLINE = (
    "To go on online, set train.env_steps and train.pretrain_updates, and leave train.updates alone"
)
_OUR_EXTRAS = {"log_prob", "return", "advantage", "next_action", "fresh"}
_OUR_SBATCH_OPTIONS = {
    *("job-name", "array", "output", "error", "signal", "no-requeue", "wait", "parsable"),
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "time", "clusters"),
}


def check_combinations(config: Config) -> None:
    _check_agent_and_buffer(config)
    check_network(config)
    _check_workers(config)
    if _regime(config) == "offline":
        _check_offline(config)
    else:
        _check_online(config)
        _check_dataset_beside_collecting(config)
        _check_budget(config)
    _check_rewards(config)
    _check_init(config)
    _check_intrinsic(config)
    _check_costs(config)
    _check_env(config.env)
    if config.env.vector:
        _check_vector(config)
    check_schedules(config)
    if config.train.compiler == "xla" and (obstacle := obstacle_to_xla(config)):
        raise ConfigError(f"train.compiler: xla does not go with {obstacle}; use auto or graph")
    if config.train.is_eager and config.train.precision == "bfloat16":
        raise ConfigError("train.precision: bfloat16 needs a graph, and train.compiler is eager")
    if isinstance(compute := config.compute, Slurm):
        _check_job("compute", compute, compute.signal_seconds)
    if isinstance(compute, SlurmDistributed):
        _check_job("compute.worker_job", compute.worker_job, compute.signal_seconds)
        _check_distributed(compute)
    if compute.replicas is not None and compute.strategy != "mirrored":
        raise ConfigError("compute.replicas: needs compute.strategy=mirrored")


def _regime(config: Config) -> str:
    """The agent's, unless an offline one goes on online."""
    regime = config.agent.traits.regime
    goes_online = regime == "offline" and config.collects and config.train.env_steps
    return "off_policy" if goes_online else regime


def _check_agent_and_buffer(config: Config) -> None:
    agent, buffer = config.agent, config.buffer
    if agent.normalize_observations and not takes_networks(agent.target):
        raise ConfigError(f"agent.normalize_observations: {agent.target} takes no `networks`")
    if agent.normalize_rewards and "gamma" not in agent.arguments:
        raise ConfigError(
            f"agent.normalize_rewards: agent={agent.name} has no gamma, so no returns"
        )
    if agent.arguments.get("fit_returns") and not agent.normalize_rewards:
        raise ConfigError("agent.fit_returns: needs agent.normalize_rewards=true")
    if (regime := _regime(config)) != agent.traits.regime and not agent.traits.fine_tunes:
        raise ConfigError(
            f"train.env_steps: agent={agent.name} cannot go on online, as iql, td3_bc and cql can. "
            "init.run lets an online agent begin from its run"
        )
    if regime != buffer.traits.regime:
        raise ConfigError(
            f"buffer: agent={agent.name} needs one that is {regime}, "
            f"such as buffer={_USUAL_BUFFERS[regime]}"
        )
    if buffer.traits.priorities and not agent.traits.priorities:
        raise ConfigError(f"buffer: agent={agent.name} reports no errors to prioritize by")


def _check_offline(config: Config) -> None:
    train, dataset = config.train, config.dataset
    if (dataset.path is None) == (dataset.id is None):
        raise ConfigError(
            f"dataset.path: agent={config.agent.name} needs either this or dataset.id"
        )
    for key, value in (
        ("train.updates", train.updates),
        ("agent.batch_size", config.agent.batch_size),
    ):
        if value is None:
            raise ConfigError(f"{key}: needs a value for an offline agent")
    for key in (
        "env_steps",
        "warmup_steps",
        "updates_per_step",
        "episodes_per_iteration",
        "policy_lag",
    ):
        if getattr(train, key):
            raise ConfigError(
                f"train.{key}: an offline run collects nothing; its budget is train.updates. "
                f"{_GOING_ONLINE}"
            )
    if train.pretrain_updates or dataset.share is not None:
        key = "train.pretrain_updates" if train.pretrain_updates else "dataset.share"
        raise ConfigError(f"{key}: is for a run that also collects. {_GOING_ONLINE}")
    if config.env.absent and train.target_return is not None:
        raise ConfigError("train.target_return: with env=none there is no evaluation")


def _check_online(config: Config) -> None:
    agent, buffer, train = config.agent, config.buffer, config.train
    given: dict[str, object] = {"train.updates": train.updates, "env=none": config.env.absent}
    if key := next((key for key, value in given.items() if value), None):
        raise ConfigError(
            f"{key}: is for offline agents, and agent={agent.name} collects for itself"
        )
    if "gamma" not in agent.arguments:
        raise ConfigError("agent.gamma: needs a value")
    if agent.traits.on_policy:
        if train.updates_per_step is not None:
            raise ConfigError(
                "train.updates_per_step: an on-policy agent follows buffer.epochs instead"
            )
        if train.warmup_steps:
            raise ConfigError(
                "train.warmup_steps: an on-policy agent cannot learn from random steps"
            )
    elif train.updates_per_step is None or agent.batch_size is None:
        key = "agent.batch_size" if agent.batch_size is None else "train.updates_per_step"
        raise ConfigError(f"{key}: needs a value for an off-policy agent")
    if agent.recurrent and agent.sequence_length is None:
        raise ConfigError("agent.sequence_length: needs a value with agent.recurrent=true")
    if agent.recurrent and "relabel_share" in buffer.arguments:
        raise ConfigError("buffer=her: a memory has seen the real goal; set agent.recurrent=false")
    if agent.recurrent and buffer.arguments.get("n_step", 1) != 1:
        raise ConfigError("buffer.n_step: must be 1 with agent.recurrent=true")


def _check_dataset_beside_collecting(config: Config) -> None:
    agent, dataset, pretraining = config.agent, config.dataset, config.train.pretrain_updates
    if not config.has_dataset:
        if agent.traits.regime == "offline" or pretraining or dataset.share is not None:
            raise ConfigError("dataset.path: needs a value, or dataset.id does, to learn from data")
        return
    key = "dataset.path" if dataset.path else "dataset.id"
    if dataset.path and dataset.id:
        raise ConfigError("dataset.path and dataset.id both name a dataset; set one to null")
    if agent.traits.on_policy:
        raise ConfigError(
            f"{key}: agent={agent.name} learns from its own fresh steps only. "
            "Train agent=bc on the data, and begin from that run with init.run"
        )
    if agent.recurrent:
        raise ConfigError(f"{key}: a dataset holds no memories; set agent.recurrent=false")
    if dataset.share == 0 and not pretraining:
        raise ConfigError("dataset.share=0: without train.pretrain_updates the data has no effect")


def _check_rewards(config: Config) -> None:
    train = config.train
    if train.reward_scale == "episode_range" and not config.has_dataset:
        raise ConfigError("train.reward_scale: episode_range needs a dataset")
    changed = {"reward_scale": train.reward_scale != 1, "reward_shift": train.reward_shift}
    for key in (key for key, is_changed in changed.items() if is_changed):
        if config.agent.target == "rlhydra.agents.bc.Bc":
            raise ConfigError(f"train.{key}: agent={config.agent.name} uses no rewards")


def _check_intrinsic(config: Config) -> None:
    if config.intrinsic and not config.collects:
        raise ConfigError("intrinsic: an offline run explores nothing")
    if config.intrinsic and config.buffer.arguments.get("n_step", 1) > 1:
        raise ConfigError(
            "intrinsic: the bonus is worked out for a single step, so set buffer.n_step=1"
        )


def _check_costs(config: Config) -> None:
    if config.cost_limit is None:
        return
    if config.env.info_metrics.get("cost") != "sum":
        raise ConfigError("agent.cost_limit: needs env.info_metrics.cost=sum")
    if config.agent.target.startswith("rlhydra.") and "cost" not in config.env.extras:
        raise ConfigError("agent.cost_limit: the agent learns from it, so add cost to env.extras")


def _check_init(config: Config) -> None:
    init = config.init
    if init.run is None and init != Init():
        raise ConfigError("init.run: needs a value, for the other keys of init")
    if init.parts == [] and not init.replay:
        raise ConfigError("init.parts: is empty, so nothing would be taken from init.run")
    if init.replay and _regime(config) != "off_policy":
        raise ConfigError(
            f"init.replay: this run of agent={config.agent.name} has no replay. "
            "`rlhydra collect --replay` makes a dataset of one"
        )


def _check_workers(config: Config) -> None:
    train = config.train
    if train.num_envs < config.compute.workers:
        raise ConfigError(
            f"train.num_envs={train.num_envs} leaves some of "
            f"compute.workers={config.compute.workers} without an environment"
        )


def _check_budget(config: Config) -> None:
    train = config.train
    if (train.episodes_per_iteration or 0) % train.num_envs:
        raise ConfigError(
            f"train.episodes_per_iteration={train.episodes_per_iteration} is no multiple of "
            f"train.num_envs={train.num_envs}"
        )
    if (train.env_steps - train.warmup_steps) * (train.updates_per_step or 1) < 1:
        raise ConfigError(
            f"train.env_steps={train.env_steps} ends before the first update, given "
            f"train.warmup_steps={train.warmup_steps} and "
            f"train.updates_per_step={train.updates_per_step}"
        )
    capacity = config.buffer.arguments.get("capacity")
    needed = {
        "agent.batch_size": config.agent.batch_size or 1,
        "train.steps_per_iteration": train.steps_per_iteration,
        "train.num_envs": train.num_envs,
    }
    for key, size in needed.items():
        if capacity is not None and capacity < size:
            raise ConfigError(f"buffer.capacity={capacity} cannot hold {key}={size}")


def _check_env(env: Env) -> None:
    if env.id is None and env.target is None:
        raise ConfigError("env.id: needs a value")
    if env.id is not None and env.target is not None:
        raise ConfigError("env.id and env._target_ both name an environment; set one to null")
    for key, wrapper in (env.wrappers_for(False) | env.wrappers_for(True)).items():
        if not isinstance(wrapper.get("_target_"), str):
            raise ConfigError(f"{key}: needs a _target_ that names the wrapper")
    if taken := set(env.extras) & _OUR_EXTRAS:
        raise ConfigError(
            f"env.extras: agents and datasets give {min(taken)} themselves; rename it in the info"
        )
    for one, other in itertools.permutations(env.extras, 2):
        if f"{other}.".startswith(f"{one}."):
            raise ConfigError(f"env.extras: {one} already covers {other}; leave one out")
    if taken := env.info_metrics.keys() & {"return", "return_std", "episode_length"}:
        raise ConfigError(f"env.info_metrics.{min(taken)}: a built-in metric has this name")


def _check_vector(config: Config) -> None:
    """Its rows all step together, and are all alike."""
    env = config.env
    given = {
        "env.action_repeat": env.action_repeat > 1,
        "env.curriculum": env.curriculum,
        "train.episodes_per_iteration": config.train.episodes_per_iteration,
    }
    if key := next((key for key, value in given.items() if value), None):
        raise ConfigError(f"{key}: does not go with env.vector=true")
    if "num_envs" in env.kwargs | env.eval_kwargs:
        raise ConfigError("env.kwargs.num_envs: rlhydra gives it; set train.num_envs instead")


def _check_distributed(compute: SlurmDistributed) -> None:
    if compute.runs_per_job > 1:
        raise ConfigError("compute.runs_per_job: a distributed run has jobs of its own")
    if compute.max_queued and compute.max_queued <= compute.workers:
        raise ConfigError(
            f"compute.max_queued={compute.max_queued} leaves no room for a learner and "
            f"compute.workers={compute.workers}"
        )


def _check_job(prefix: str, job: Slurm | WorkerJob, signal_seconds: int) -> None:
    if job.time_minutes * 60 <= signal_seconds:
        raise ConfigError(
            f"{prefix}.time_minutes={job.time_minutes} leaves no time before the signal to save, "
            f"at compute.signal_seconds={signal_seconds}"
        )
    for option in job.sbatch:
        if not re.fullmatch(r"[a-z][\w-]*", option):
            raise ConfigError(f"{prefix}.sbatch: {option!r} is not the name of an sbatch option")
        if option.replace("_", "-") in _OUR_SBATCH_OPTIONS:
            raise ConfigError(f"{prefix}.sbatch.{option}: rlhydra relies on its own value for this")
