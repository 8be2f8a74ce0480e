"""A TensorFlow agent with its buffer and its traced updates, as the loop's `Model`."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.eager import without_breakpoints
from rlhydra.backend.kernels import kernels_in_use
from rlhydra.backend.startup import device_name, mirrored_strategy, onednn_is_on
from rlhydra.backend.tracing import splitting_batches
from rlhydra.buffers.base import Buffer
from rlhydra.building.agent import acting_variables, build_agent, greedy_policies, weights_sha256
from rlhydra.building.hooks import WatchedHooks, naming_made_networks
from rlhydra.config.network_checks import unused_widths
from rlhydra.config.schema import Config
from rlhydra.engine.appraisal import Appraisal
from rlhydra.engine.bonus import Bonus
from rlhydra.engine.checkpointing import RunWriter
from rlhydra.engine.compiling import UpdateLoops, UpdateTask, build_loops
from rlhydra.engine.components import build_buffer
from rlhydra.engine.gradients import GradientWatch
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.migration import load_replay
from rlhydra.engine.model import Model, Sums
from rlhydra.engine.normalization import Normalization
from rlhydra.engine.saved_agent import SavedAgent
from rlhydra.engine.traced_values import TracedValues
from rlhydra.engine.warm_start import WarmStart
from rlhydra.envs.episodes import Segment, Summary
from rlhydra.envs.sides import policy_spaces
from rlhydra.errors import ConfigError, DivergedError, RunDirectoryError
from rlhydra.networks.augment import augmenting
from rlhydra.networks.structure import optimizers_of
from rlhydra.policies.saving import PolicyWriter
from rlhydra.runs.metrics import Row
from rlhydra.system.machine import has_bfloat16

_APPRAISED = 256  # observations of a dataset
_UPDATES_FOR_EVERY_HOOK = 100  # some are called only in every few


class AgentModel(Model):
    """Make it before TensorFlow's first operation."""

    agent: Agent
    _is_reopened = False
    _made = 0  # updates, in this process

    def __init__(self, config: Config, inputs: Inputs) -> None:
        self._config, self._spaces = config, inputs.spaces
        # No value is real yet.
        with without_breakpoints() if config.train.may_be_eager else nullcontext():
            self._build(config, inputs)

    def _build(self, config: Config, inputs: Inputs) -> None:
        strategy = tf.distribute.get_strategy()
        if config.compute.strategy == "mirrored":
            strategy = mirrored_strategy(config.compute.replicas)
        self.agent = agent = build_agent(config, inputs.spaces, strategy=strategy)
        self._normalization = Normalization(config, agent, inputs.rewards.scale)
        self._appraisal = Appraisal(agent)
        with strategy.scope():
            self._bonus = Bonus(config, inputs.spaces, agent) if config.intrinsic else None
        self._hooks, self._traced = WatchedHooks(agent), TracedValues(config, agent)
        with ExitStack() as stack:
            with self._traced.tracing(), splitting_batches(), naming_made_networks(type(agent)):
                self._buffer = stack.enter_context(closing(self._build_buffer(inputs)))
                self._loops = self._build_loops(inputs, strategy)
                if self._bonus:
                    self._bonus.trace()
            if config.train.is_eager:
                agent.logged_numbers.take()  # of the zeros that showed a rollout's shapes
            else:
                self._hooks.require_called()
            # On several devices, two calls at once could take each other's tensors.
            if config.compute.strategy == "none" and not tf.config.get_visible_devices("GPU"):
                self._loops.training.compile_in(stack.enter_context(ThreadPoolExecutor(1)))
            # Only now that tracing has made the optimisers' variables.
            self._saved = SavedAgent(agent)
            self._policies = PolicyWriter(
                agent.policy, policy_spaces(config, inputs.spaces), inputs.spaces
            )
            if config.has_users_agent_code:
                self._try_saving()
            variables = acting_variables(agent)
            self._read_weights = DirectCall(lambda: list(map(tf.convert_to_tensor, variables)), [])
            self._closing = stack.pop_all()
        self.compiler, self.kernels = self._loops.compiler, kernels_in_use()
        self.device, self.policy_names = device_name(), list(greedy_policies(agent))
        self.notices = list(_precision_notices(config, self.compiler))
        self.warnings = [
            *self._traced.warnings,
            *unused_widths(config).values(),
            *_kernel_warnings(),
        ]

    @property
    def pretraining_updates(self) -> int:
        return self.agent.pretraining_updates if self._loops.pretraining else 0

    @property
    def has_data(self) -> bool:
        return len(self._buffer) > 0

    def begin(self, writer: RunWriter) -> None:
        if self._is_reopened:
            raise RunDirectoryError("The run has lost its checkpoint since it paused.")
        config, agent = self._config, self.agent
        warm_start = (
            WarmStart(config, self._spaces, agent, self._normalization) if config.init.run else None
        )
        self._normalization.begin(self._buffer)
        agent.begin_run(self._buffer.observations())
        if warm_start:
            warm_start.carry_out(writer, self._buffer)

    def follow_schedules(self, progress: int) -> None:
        self.agent.run_schedules.advance(progress)

    def set_progress(self, progress: int, budget: int) -> None:
        self.agent.set_progress(progress, budget)

    def add(self, segments: Sequence[Segment], episodes: Sequence[Summary] = ()) -> Sums:
        self.agent.note_episodes(episodes)
        segments = self._buffer.with_agents_rewards(segments)
        paid, sums = self._bonus.observe(segments) if self._bonus else (segments, {})
        self._normalization.observe(paid)
        self._buffer.add(paid if self._config.agent.traits.on_policy else segments)
        return sums

    def train(self, due: int, rng: np.random.Generator) -> tuple[int, Sums]:
        train, before = self._config.train, self.updates
        compiled = train.eager_from - 1 - before if train.eager_from else math.inf
        made, sums = self._loops.training.run(due, rng, compiled)
        self._made += made
        if train.is_eager and self._made >= _UPDATES_FOR_EVERY_HOOK and self._made == before + made:
            self._hooks.require_called()
        return made, sums

    def pretrain(self, count: int, rng: np.random.Generator) -> Sums:
        assert self._loops.pretraining is not None
        return self._loops.pretraining.run(count, rng)[1]

    def validate(self, count: int, rng: np.random.Generator) -> Sums:
        return self._loops.validation.run(count, rng)[1] if self._loops.validation else {}

    @property
    def gamma(self) -> float | None:
        gamma = self.agent.run_schedules.arguments.get("gamma")
        return None if gamma is None else float(gamma)

    def appraise(self, episodes: Sequence[Sequence[np.ndarray]]) -> Row:
        if not episodes:
            some = tf.nest.map_structure(
                lambda x: x[:_APPRAISED], next(self._buffer.observations())
            )
            return self._appraisal.of(some, some)
        by_leaf = list(zip(*episodes, strict=True))
        firsts = self._spaces.nest([np.array([own[0] for own in leaf]) for leaf in by_leaf])
        return self._appraisal.of(firsts, self._spaces.nest(list(map(np.concatenate, by_leaf))))

    def weight_norms(self) -> Row:
        return self._appraisal.weight_norms()

    def end_iteration(self, progress: int, budget: int) -> None:
        self._normalization.adopt()
        self.follow_schedules(progress)
        self.agent.end_iteration(progress, budget)

    def weights(self) -> list[np.ndarray]:
        # They are taken whenever the user's code may have changed the agent.
        if self._config.has_users_agent_code or self._config.callbacks:
            self._traced.require_unchanged()
        return self._read_weights([])

    def weights_sha256(self) -> str:
        return weights_sha256(self.agent)

    def fresh_agent(self, rng: np.random.Generator) -> Agent:
        return build_agent(self._config, self._spaces, rng)

    def save(self, folder: Path) -> None:
        if not all(np.isfinite(v.numpy()).all() for v in self.agent.trainable_variables):
            raise DivergedError("the weights turned NaN or infinite")
        self._saved.write(folder, self._normalization.statistics)
        if self._bonus:
            self._bonus.save(folder)
        self._buffer.save(folder)

    def saved_in(self, folder: Path) -> None:
        self._buffer.saved_in(folder)

    def restore(self, folder: Path) -> None:
        load_replay(folder, self._buffer)
        if self._bonus:
            self._bonus.restore(folder)
        blank = self._normalization.statistics
        self._normalization.go_on_from(self._saved.read(folder, blank, self.compiler != "eager"))

    def save_policy(self, path: Path, facts: dict[str, Any], weights: list[np.ndarray]) -> None:
        self._policies.write(path, facts, weights)

    def reopen(self, config: Config, inputs: Inputs) -> None:
        self._config = self.agent.run_schedules.config = config
        self._is_reopened = True
        with splitting_batches():
            self._buffer = self._closing.enter_context(closing(self._build_buffer(inputs)))
        for loop in filter(None, (self._loops.training, self._loops.pretraining)):
            loop.buffer = self._buffer

    def close(self) -> None:
        self._closing.close()

    def _build_buffer(self, inputs: Inputs) -> Buffer:
        data = (inputs.dataset.table, inputs.dataset.training) if inputs.dataset else ()
        more: Any = {"scaling": self._normalization.scaling, "rewards": inputs.rewards}
        return build_buffer(self._config, inputs.spaces, self.agent, *data, **more)

    def _build_loops(self, inputs: Inputs, strategy: tf.distribute.Strategy) -> UpdateLoops:
        config, agent, scaling = self._config, self.agent, self._normalization.scaling
        # A rollout is scaled once, before its returns are worked out.
        train = agent.train if config.agent.traits.on_policy else scaling(agent.train)
        how = config.network, agent.time_step_spec.observation, agent.generator
        train = augmenting(train, *how)
        tasks = {
            "training": UpdateTask(
                self._bonus.beside(train) if self._bonus else train, self._buffer
            )
        }
        if (dataset := inputs.dataset) and agent.pretraining_updates:
            tasks["pretraining"] = UpdateTask(
                augmenting(scaling(agent.pretrain), *how), self._buffer
            )
        if dataset and len(dataset.validation):
            data = dataset.table, dataset.validation
            held_out = build_buffer(
                config, inputs.spaces, agent, *data, rewards=inputs.rewards, held_out=True
            )
            tasks["validation"] = UpdateTask(scaling(agent.loss), held_out)
        others = optimizers_of(self._bonus.module) if self._bonus else {}
        named = {f"intrinsic_{name}".removesuffix("_all"): one for name, one in others.items()}
        gradients = GradientWatch(optimizers_of(agent) | named)
        return build_loops(config, agent, gradients, strategy, **tasks)

    def _try_saving(self) -> None:
        """Finds out now, and not at the end of the budget, if the agent cannot be saved."""
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as folder:
            try:
                self._saved.write(Path(folder), self._normalization.statistics)
                self._policies.write(Path(folder, "policy"), {}, [])
            except (AssertionError, NotImplementedError, TypeError, ValueError) as error:
                raise ConfigError(f"The agent cannot be checkpointed: {error}") from error


def _kernel_warnings() -> Iterator[str]:
    if onednn_is_on():
        yield (
            "TensorFlow was imported before the run, and chose its kernels by this CPU. So the "
            "weights differ from the command line's. Set TF_ENABLE_ONEDNN_OPTS=0 before the import."
        )


def _precision_notices(config: Config, compiler: str) -> Iterator[str]:
    if config.train.precision == "float32" or tf.config.get_visible_devices("GPU"):
        return
    if not has_bfloat16():
        yield "This CPU has no instructions for bfloat16, so it is slower here than float32."
    elif compiler == "xla":
        yield "XLA rounds to bfloat16 but gains no speed by it; train.compiler=graph may."
