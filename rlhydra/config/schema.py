"""The shape and types of a run's config. Values and their comments are in conf/."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from rlhydra.config.types import (
    BelowOne,
    Count,
    Finite,
    InfoKey,
    Line,
    NonNegative,
    Positive,
    PositiveInt,
    Text,
    UnitInterval,
)

Activation = Literal[
    "relu",
    "leaky_relu",
    "elu",
    "selu",
    "gelu",
    "silu",
    "swish",
    "mish",
    "softplus",
    "tanh",
    "sigmoid",
]
Risk = Literal[
    "unreplayable_env",
    "unlike_instances",
    "normalizing_wrapper",
    "ignored_mask",
    "image_bounds",
    "lost_in_float32",
    "idle_time_limit",
    "wrapped_score",
    "absent_metric",
    "goal_functions",
    "dataset_mismatch",
    "changed_data",
    "changed_code",
    "traced_constant",
    "init_actions",
    "init_rewards",
    "init_unfinished",
]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Schedule(Section, frozen=True, omit_defaults=True):
    at: list[Count]
    values: list[Any] | None = None
    range: tuple[int | float, int | float] | None = None


class Train(Section, frozen=True):
    env_steps: Count
    warmup_steps: Count
    num_envs: PositiveInt
    steps_per_iteration: PositiveInt
    episodes_per_iteration: PositiveInt | None
    updates_per_step: Positive | None
    policy_lag: Count
    updates: PositiveInt | None
    target_return: Finite | None
    target_evaluations: PositiveInt
    schedules: dict[str, Schedule]
    compiler: Literal["auto", "xla", "graph", "eager"]
    eager_from: PositiveInt | None
    precision: Literal["float32", "bfloat16"]
    collect_in_numpy: bool
    reward_scale: Positive | Literal["episode_range"]
    reward_shift: Finite
    pretrain_updates: Count
    stop_at: PositiveInt | None

    @property
    def may_be_eager(self) -> bool:
        return self.compiler == "eager" or self.eager_from is not None

    @property
    def is_eager(self) -> bool:
        """From the start, so that no update is ever traced."""
        return self.compiler == "eager" and self.eager_from is None


class Eval(Section, frozen=True):
    every: Count
    episodes: PositiveInt
    num_envs: PositiveInt
    max_episode_steps: PositiveInt
    follow_curriculum: bool
    opponent: Text | None


class Checkpoint(Section, frozen=True):
    every_seconds: NonNegative
    policy_snapshots: bool
    code: bool


class Wandb(Section, frozen=True):
    project: Text | None
    entity: Text | None
    mode: Literal["online", "offline"]


class Logging(Section, frozen=True):
    every: PositiveInt
    tensorboard: bool
    progress: bool
    wandb: Wandb


class Env(Section, frozen=True):
    id: Text | None
    target: Text | None = msgspec.field(name="_target_")
    kwargs: dict[str, Any]
    eval_kwargs: dict[str, Any]
    wrappers: list[dict[str, Any]]
    replayable: bool
    curriculum: dict[str, Schedule]
    info_metrics: dict[str, Literal["last", "mean", "sum", "max"]]
    label: Line | None
    train_wrappers: list[dict[str, Any]]
    eval_wrappers: list[dict[str, Any]]
    action_repeat: PositiveInt
    own_process: bool
    action_masks: bool
    plain_bytes: bool
    extras: list[InfoKey]
    python: Line | None
    vector: bool
    opponent: Text

    @property
    def name(self) -> str:
        return self.label or self.id or str(self.target).rpartition(".")[2]

    def wrappers_for(self, evaluation: bool) -> dict[str, dict[str, Any]]:
        """Innermost first, by their keys."""
        groups = ("wrappers", "eval_wrappers" if evaluation else "train_wrappers")
        return {
            f"env.{group}[{position}]": wrapper
            for group in groups
            for position, wrapper in enumerate(getattr(self, group))
        }

    @property
    def is_remote(self) -> bool:
        """Whether its instances are in other processes."""
        return self.own_process or self.python is not None

    @property
    def absent(self) -> bool:
        return self.id == "none"


class NetworkLayers(Section, frozen=True):
    """None and {} leave a choice open."""

    kind: Literal["mlp", "residual"] | None = None
    activation: Activation | None = None
    layer_norm: bool | None = None
    encoder: dict[str, Any] = {}
    torso: dict[str, Any] = {}

    def choices(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in NetworkLayers.__struct_fields__}
        return {name: value for name, value in values.items() if value not in (None, {})}


class NetworkSide(NetworkLayers, frozen=True):
    observes: Annotated[list[Text], msgspec.Meta(min_length=1)] | None = None


class Network(NetworkLayers, frozen=True):
    kind: Literal["mlp", "residual"] = "mlp"
    share_encoder: bool = False
    augment: dict[str, Any] = {}
    image_layout: Literal["channels_first", "channels_last"] | None = None
    actor: NetworkSide = NetworkSide()
    critic: NetworkSide = NetworkSide()

    def side(self, name: str) -> NetworkSide:
        """What holds for the actor or the critic: its own keys, and otherwise the common ones."""
        own, common = getattr(self, name).choices(), self.choices()
        if "kind" in own:
            common.pop("torso", None)
        return NetworkSide(**common | own, observes=getattr(self, name).observes)


class Dataset(Section, frozen=True):
    path: Text | None
    id: Text | None
    n_train: PositiveInt | None
    shuffle_steps: Count
    use_run_seed: bool
    validation_share: BelowOne
    max_episode_steps: PositiveInt | None
    clip_actions: bool
    discrete_actions: bool | None
    episode_terminals: bool
    timeouts_in_terminals: bool | None
    share: UnitInterval | None


class Init(Section, frozen=True):
    run: Text | None = None
    policy: Text | int = "latest"
    parts: list[Text] | None = None
    replay: bool = False


class InProcess(Section, frozen=True, tag_field="placement", tag="inprocess"):
    workers: PositiveInt
    cores: PositiveInt | None
    strategy: Literal["none", "mirrored"]
    replicas: PositiveInt | None

    on_slurm: ClassVar[bool] = False

    @property
    def waits(self) -> bool:
        """Whether the command stays until the run has ended."""
        return True

    @property
    def is_dry_run(self) -> bool:
        return False

    @property
    def has_setup(self) -> bool:
        """Whether shell lines run first, which may supply what the command's machine lacks."""
        return False

    @property
    def needs_gpu(self) -> bool:
        return False

    @property
    def learner_retries(self) -> int:
        return 0

    @property
    def local_workers(self) -> int:
        """Worker processes on the learner's machine."""
        return 0


class Local(InProcess, frozen=True, tag="local"):
    worker_restarts: Count
    worker_timeout: Positive

    @property
    def local_workers(self) -> int:
        return self.workers


class WorkerJob(Section, frozen=True):
    partition: Line | None
    account: Line | int | None
    qos: Line | None
    constraint: Line | None
    time_minutes: PositiveInt
    cpus: PositiveInt
    memory_gb: Positive | None
    setup: list[str]
    sbatch: dict[str, Line | int | float | bool]


class Slurm(Local, frozen=True, tag="slurm"):
    partition: Line | None
    account: Line | int | None
    qos: Line | None
    constraint: Line | None
    time_minutes: PositiveInt
    cpus: PositiveInt
    gpus: Count
    memory_gb: Positive | None
    setup: list[str]
    sbatch: dict[str, Line | int | float | bool]
    signal_seconds: PositiveInt
    max_parallel: PositiveInt
    retries: Count
    wait: bool
    dry_run: bool
    runs_per_job: PositiveInt = 1
    max_queued: PositiveInt | None = None
    cluster: Line | None = None

    on_slurm: ClassVar[bool] = True

    @property
    def waits(self) -> bool:
        return self.wait

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    @property
    def has_setup(self) -> bool:
        return bool(self.setup)

    @property
    def needs_gpu(self) -> bool:
        return self.gpus > 0

    @property
    def learner_retries(self) -> int:
        return self.retries


class SlurmDistributed(Slurm, frozen=True, kw_only=True, tag="slurm_distributed"):
    address: Line | None
    meet_timeout: Positive
    learner_timeout: Positive
    worker_job: WorkerJob

    @property
    def local_workers(self) -> int:
        return 0


Compute = InProcess | Local | Slurm | SlurmDistributed


class BufferTraits(Section, frozen=True):
    regime: Literal["off_policy", "on_policy", "offline"]
    priorities: bool

    @property
    def on_policy(self) -> bool:
        return self.regime == "on_policy"


class AgentTraits(BufferTraits, frozen=True):
    actions: list[Literal["continuous", "discrete", "composite"]]
    masks: bool = False
    fine_tunes: bool = False
    tensorflow: bool = (
        True  # or it is a `Model` and an `Actor` itself, as the tests' NumPy agent is
    )
    networks: list[Literal["actor", "critic"]] = msgspec.field(
        default_factory=lambda: ["actor", "critic"]
    )


class Component(Section, frozen=True):
    """A class to build. Keys not named here are arguments, typed by its constructor."""

    target: Text = msgspec.field(name="_target_")
    arguments: dict[str, Any]


class Agent(Component, frozen=True, omit_defaults=True):
    name: Text
    traits: AgentTraits
    batch_size: PositiveInt | None
    sequence_length: PositiveInt | None = None  # only agents that can be recurrent have it
    # Done for the agent, unless its constructor takes a key of this name.
    normalize_observations: bool = False
    normalize_rewards: bool = False

    @property
    def recurrent(self) -> bool:
        return bool(self.arguments.get("recurrent"))


class Buffer(Component, frozen=True):
    traits: BufferTraits

    @property
    def in_reverb(self) -> bool:
        """Then it keeps whole items, and takes no seed."""
        return self.target.startswith("rlhydra.buffers.reverb.")


class Redact(Section, frozen=True):
    also: list[Text]
    never: list[Text]


@dataclass(frozen=True, repr=False)
class Origin:
    """How a config was composed. It is kept in run.json, and makes no two configs unequal."""

    files: list[str] | None = field(default=None, compare=False)  # chosen; None if unknown
    keys: list[str] = field(default_factory=list, compare=False)  # typed, or in a user's file
    defaults: str = field(default="", compare=False)  # a digest of our files among them

    def __repr__(self) -> str:
        return "Origin(...)"


class Config(Section, frozen=True):
    seed: Count
    run_dir: Text | None
    agent: Agent
    network: Network
    env: Env
    buffer: Buffer
    dataset: Dataset
    train: Train
    eval: Eval
    compute: Compute
    checkpoint: Checkpoint
    logging: Logging
    callbacks: dict[str, dict[str, Any]]
    allow: list[Risk]
    redact: Redact
    env_set: dict[Text, str] = {}  # hydra.job.env_set
    intrinsic: dict[str, Any] = {}
    init: Init = Init()
    origin: Origin = Origin()

    @property
    def collects(self) -> bool:
        """Whether the run steps environments to learn from. It may also have a dataset."""
        return self.train.updates is None

    @property
    def cost_limit(self) -> float | None:
        """On an episode's mean cost. A policy that keeps it is better than any that does not."""
        return self.agent.arguments.get("cost_limit")

    @property
    def has_dataset(self) -> bool:
        return bool(self.dataset.path or self.dataset.id)

    @property
    def unit(self) -> str:
        """Of the budget and the schedules; also the budget's key under train."""
        return "env_steps" if self.collects else "updates"

    @property
    def budget(self) -> int:
        """Where the run finishes."""
        whole = int(getattr(self.train, self.unit))
        return min(whole, self.train.stop_at or whole)

    def step_of(self, row: Mapping[str, float]) -> int:
        """Where mirrors put a row of metrics. Pretraining's updates count as steps before it."""
        return int(row[self.unit] + min(row["updates"], self.train.pretrain_updates))

    @property
    def has_worker_processes(self) -> bool:
        return isinstance(self.compute, Local) and not self.env.absent

    @property
    def has_users_agent_code(self) -> bool:
        sides = map(self.network.side, ("actor", "critic"))
        more = (keys["_target_"] for keys in (self.intrinsic, self.network.augment) if keys)
        is_ours = all(target.startswith("rlhydra.") for target in (self.agent.target, *more))
        return not is_ours or any(side.encoder or side.torso for side in sides)
