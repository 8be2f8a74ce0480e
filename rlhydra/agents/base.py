"""`Agent`: everything that the engine asks of an algorithm."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.util import nest
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.updating import Batch, LoggedNumbers, Step, step_counter, total
from rlhydra.envs.specs import first_actions
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import Architecture, Networks
from rlhydra.networks.heads import ActionScores, Conditioned, Critic, Head
from rlhydra.networks.structure import Structure

_WEIGHTS: ContextVar[tf.Tensor | None] = ContextVar("weights", default=None)


class Agent(TFAgent):
    """A subclass makes its networks and policies, calls this constructor, and writes `update`.

    `policy` is evaluated and saved, by the mode of its distribution. `collect_policy` is sampled
    for training. Variables, networks and optimisers that are attributes, also in lists and dicts,
    are checkpointed. Plain Python values are not, so they must not change during a run.
    """

    test_policies: Mapping[str, TFPolicy] = {}  # further greedy policies to evaluate, by name
    fresh_batches = 0  # further (observation, action) batches from a dataset, as extras["fresh"]
    needs_next_action = False  # leaves out a dataset's rows at a time limit, which have none
    pretraining_updates = 0  # calls of `pretrain` on a dataset, before the budget
    return_bound: float | None = None  # that `normalize_rewards` keeps discounted returns within
    _weight_decay = 0.0
    _generator: Any = None
    # What it was built with.
    run_networks: Networks
    run_schedules: Any
    # What the environment's rewards are now multiplied by, before the agent sees them.
    run_reward_factor: Callable[[], float] = staticmethod(lambda: 1.0)

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        policy: TFPolicy,
        collect_policy: TFPolicy | None = None,
    ) -> None:
        policies = policy, collect_policy or policy
        super().__init__(
            time_step_spec, action_spec, *policies, 2, train_step_counter=step_counter()
        )

    def update(self, batch: Batch, step: Step) -> LossInfo | tf.Tensor:
        """One update, from replay, a rollout or a dataset alike. It is traced into a graph once.

        Change weights through `step` only. Returns the loss, or a `LossInfo` whose `extra` is a
        named tuple: its scalars are logged, and its `td_error`, [N], ranks prioritized replay.
        """
        raise NotImplementedError(f"{type(self).__name__} must write update(self, batch, step)")

    def set_progress(self, progress: int, budget: int) -> None:
        """Sets variables that follow the run's steps (offline: updates), after each iteration.

        Also called at the start and when the budget grows, so a repeat must change nothing.
        """

    def begin_run(self, observations: Iterable[Any]) -> None:
        """Once, before a new run's first step. A dataset's observations come in batches."""

    def note_episodes(self, episodes: Sequence[Mapping[str, float]]) -> None:
        """In Python, before each iteration's steps are learned from, with the episodes that ended.

        Each has its `return`, its `episode_length` and the keys of `env.info_metrics`.
        """

    def end_iteration(self, env_steps: int, budget: int) -> None:
        """Exactly once after each iteration's updates."""
        self.set_progress(env_steps, budget)

    def pretrain(self, experience: Transition, weights: None) -> LossInfo:
        raise NotImplementedError(f"{type(self).__name__} has pretraining_updates but no pretrain")

    def parts(self) -> dict[str, list[tf.Variable]]:
        """The weights that the agent learns, by the attribute that holds them; no target's."""
        return Structure(self).learned()

    def predicted_return(self, observations: Any) -> np.ndarray | None:
        """The discounted return that its critics expect of its greedy policy, [N]; if it has any.

        It takes the environment's own observations, [N, ...], each as the first of an episode. The
        result is in the environment's units, whatever the scale at which the critics learn.
        """
        spec = self.time_step_spec.observation
        try:
            observations = nest.map_structure_up_to(spec, _as_batch, spec, observations)
        except (TypeError, ValueError) as error:
            shapes = tf.nest.map_structure(
                lambda own: str(["N", *own.shape]).replace("'", ""), spec
            )
            raise ValueError(f"needs a batch of observations, as {shapes}") from error
        rows, values = len(tf.nest.flatten(observations)[0]), []
        greedy = functools.cache(lambda: first_actions(self.policy, observations).mode())
        for critic in self._own_critics():
            inputs = observations
            if isinstance(critic, Conditioned):
                inputs = observations, tf.clip_by_value(greedy(), -1, 1)
            value = critic(inputs, network_state=critic.get_initial_state(rows))[0]
            values.append(tf.reduce_max(value, -1) if isinstance(critic, ActionScores) else value)
        if not values or any(value.shape.rank != 1 for value in values):
            return None
        return np.mean(values, 0) / (
            self.run_reward_factor() * float(getattr(self, "reward_scale", 1))
        )

    def log(self, name: str, value: Any) -> None:
        """Adds the mean of `value` to the metrics: `x_loss` as loss/x, any other as agent/NAME."""
        self.logged_numbers.add(name, value, _WEIGHTS.get())

    @property
    def generator(self) -> tf.random.Generator:
        """The source of noise in updates. It is seeded and checkpointed; `tf.random.*` is not."""
        return self._generator or self.run_generators[0]

    @generator.setter
    def generator(self, generator: tf.random.Generator) -> None:
        self._generator = generator

    # Cached properties stay out of the agent's own checkpoint.
    @functools.cached_property
    def logged_numbers(self) -> LoggedNumbers:
        return LoggedNumbers()

    @functools.cached_property
    def run_generators(self) -> list[tf.random.Generator]:
        """Those that the run adds and saves: the agent's first, and then its random layers'."""
        return []

    @contextmanager
    def keeping_generators(self) -> Iterator[None]:
        """Whatever is drawn meanwhile does not change the training."""
        generators = [g for g in (self._generator, *self.run_generators) if g]
        states = [tf.identity(generator.state) for generator in generators]
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.state.assign(state)

    def _own_critics(self) -> list[Head]:
        """Its `critics`, or else every network that was built as one."""
        parts = Structure(self).parts
        every = parts.get("critic") or [network for part in parts.values() for network in part]
        return [one for one in every if isinstance(one, Head) and one.side == "critic"]

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        self.train_step_counter.assign_add(1)
        return self._result(
            experience, Step(True, self.train_step_counter, self._weight_decay, weights)
        )

    def _loss(self, experience: Transition, weights: tf.Tensor | None, training: bool) -> LossInfo:
        with self.keeping_generators():
            return self._result(experience, Step(False, self.train_step_counter, 0, weights))

    def _result(self, experience: Transition, step: Step) -> LossInfo:
        token = _WEIGHTS.set(step.weights)
        try:
            result = self.update(Batch(experience), step)
        finally:
            _WEIGHTS.reset(token)
        if not isinstance(result, LossInfo) and not tf.is_tensor(result):
            raise TypeError(f"{type(self).__name__}.update must return its loss, not {result!r}")
        return result if isinstance(result, LossInfo) else LossInfo(result, ())


class CriticAgent(Agent):
    """An agent whose `critics` are fitted to a temporal-difference target."""

    critics: list[Any]
    target_critics: list[Any]
    critic_optimizer: Any

    def make_critic(self, plan: Architecture) -> Head:
        """Like `Critic`, its `at(observation, action)` gives [N]."""
        return Critic(plan)

    def td_target(self, batch: Batch) -> tf.Tensor:
        """What the critics should have said of each step, [N]. No gradient flows into it.

        For critics that learn vectors, it is [N, any size].
        """
        raise NotImplementedError

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given every critic's value of it."""
        return total([tf.square(value - target) for value in q])

    def fit_critics(self, batch: Batch, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
        """One step for all of them; returns the loss, and each step's error, or vector's loss."""
        inner = [None] * len(value_shape(self.critics))
        if (target := self.td_target(batch)).shape.rank == 1 and inner:
            raise ConfigError(
                f"{type(self).__name__}.make_critic gives a critic of vectors, so td_target must "
                "give [N, size]. Override it, and critic_losses too."
            )
        target = tf.ensure_shape(target, [*batch.reward.shape, *inner])

        def objective() -> tuple[tf.Tensor, tf.Tensor]:
            q = self.q_values(batch)
            losses = self.critic_losses(batch, q, target)
            return losses, losses if inner else twin_error([value - target for value in q])

        return step.descend(self.critic_optimizer, self.critics, objective)

    def q_values(self, batch: Batch) -> list[tf.Tensor]:
        """Every critic's value of the actions that were taken, each [N]; or its vector."""
        if value_shape(self.critics):
            return [critic.of(batch.observation, batch.action) for critic in self.critics]
        return [critic.at(batch.observation, batch.action) for critic in self.critics]

    def _make_critics(self, plan: Architecture, count: int, optimizer: Any) -> None:
        """With a target for each."""
        self.critics = [self.make_critic(plan) for _ in range(count)]
        self.target_critics = [critic.make_target() for critic in self.critics]
        self.critic_optimizer = optimizer


def _as_batch(spec: tf.TensorSpec, values: Any) -> tf.Tensor:
    batch = tf.constant(np.asarray(values, spec.dtype.as_numpy_dtype))
    tf.TensorShape([None, *spec.shape]).assert_is_compatible_with(batch.shape)
    return batch


def value_shape(critics: Sequence[Any]) -> tuple[int, ...]:
    """Of what they learn for each step."""
    return tuple(getattr(critics[0], "value_shape", ())) if critics else ()


def twin_error(errors: Sequence[tf.Tensor]) -> tf.Tensor:
    """The mean size of the critics' errors, by which prioritized replay ranks a transition."""
    return total([tf.abs(error) for error in errors]) / len(errors)
