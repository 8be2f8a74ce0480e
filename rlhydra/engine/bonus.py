"""The `intrinsic` reward beside an agent: its statistics, its place in the updates, its files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from hydra.utils import get_object
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.agents.intrinsic import Intrinsic
from rlhydra.agents.updating import Batch, Step
from rlhydra.backend.keras_settings import seed_random_layers, seeded_initializers
from rlhydra.buffers.base import BufferContext, Columns, batched
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import revealed
from rlhydra.engine.components import call_for
from rlhydra.engine.model import Sums
from rlhydra.engine.normalization import Moments, number_rows, returns_so_far
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError, DivergedError
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.encoders import count_numbers
from rlhydra.networks.normalization import Normalizer
from rlhydra.seeding import stream
from rlhydra.system.arrays import all_finite, from_bytes, to_bytes
from rlhydra.system.files import plain_name

_PREFIX = "intrinsic"


class _Statistics(msgspec.Struct):
    observations: Moments
    returns: Moments  # discounted sums of the rewards, which go on across episodes
    so_far: list[float] = []  # each stream's latest one


class Bonus:
    """A rollout's rewards get it once. Replay keeps raw rewards, and gets it when it is sampled."""

    def __init__(self, config: Config, spaces: Spaces, agent: Agent) -> None:
        self._agent, self._on_policy = agent, config.agent.traits.on_policy
        self._compile = call_for(config)
        self._gamma = agent.run_schedules.arguments["gamma"]
        self._spec, rng = agent.time_step_spec.observation, stream(config.seed, "intrinsic")
        self._normalizer = Normalizer(size) if (size := count_numbers(self._spec)) else None
        layout = config.network.image_layout
        plan = Architecture(
            self._spec, agent.action_spec, rng, (), normalizer=self._normalizer, image_layout=layout
        )
        arguments = dict(revealed(config.intrinsic))
        with seeded_initializers(rng):
            self.module = get_object(target := arguments.pop("_target_"))(plan, **arguments)
        if not (isinstance(self.module, Intrinsic) and hasattr(self.module, "weight")):
            raise ConfigError(
                f"intrinsic._target_: {target} must derive from Intrinsic, in rlhydra.agents."
                "intrinsic, and call its constructor"
            )
        self._factor = tf.Variable(0.0, trainable=False)  # until there are statistics
        self._statistics = _Statistics(Moments.blank(size), Moments.blank(1))
        noise = seed_random_layers(self.module, rng)
        held = [self.module, self._factor, *noise, *filter(None, [self._normalizer])]
        self._checkpoint = tf.train.Checkpoint(held=held)
        self._columns = Columns(BufferContext(spaces, 1, None, 1.0, 0, 0))

    def trace(self) -> None:
        specs = batched(self._columns.stepwise, None)

        def rewards(*columns: tf.Tensor) -> tf.Tensor:
            return self._rewards(self._columns.transition(dict(zip(specs, columns, strict=True))))

        self._of_columns = self._compile(rewards, specs.values())

    def observe(self, segments: Sequence[Segment]) -> tuple[Sequence[Segment], Sums]:
        """Takes in new steps, one segment from every stream. Returns them with their bonus."""
        if not any(map(len, segments)):
            return segments, {}
        statistics, parts = self._statistics, [segment.steps for segment in segments]
        whole = Segment({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        if self._normalizer:
            statistics.observations.update(number_rows(self._spec, whole.next_observation))
            self._normalizer.adopt(statistics.observations.mean, statistics.observations.factor)
        steps, specs = self._columns.steps(whole), self._columns.stepwise.items()
        [rewards] = self._of_columns(
            [np.asarray(steps[n], s.dtype.as_numpy_dtype) for n, s in specs]
        )
        if not all_finite(rewards):
            raise DivergedError("the intrinsic reward turned NaN or infinite")
        by_stream = np.split(rewards.astype(float), np.cumsum(list(map(len, segments)))[:-1])
        factor = self.module.weight * (self._scale(by_stream) if self.module.normalize else 1)
        self._factor.assign(factor, read_value=False)
        paid = [
            s.with_reward(s.reward + factor * x) for s, x in zip(segments, by_stream, strict=True)
        ]
        total, count = float(rewards.sum()), len(rewards)
        return paid, {"intrinsic/bonus": (factor * total, count), "intrinsic/raw": (total, count)}

    def beside(self, train: Callable[..., Any]) -> Callable[..., Any]:
        """`train`, which takes a `Transition` and its weights, and then the module's update."""

        def both(experience: Transition, weights: tf.Tensor | None) -> Any:
            steps, then = _single_steps(experience), experience.next_time_step
            if not self._on_policy:
                bonus = self._factor * tf.reshape(self._rewards(steps), tf.shape(then.reward))
                then = then._replace(reward=then.reward + bonus)
            info = train(experience._replace(next_time_step=then), weights)
            step = Step(True, self._agent.train_step_counter, 0, weights)
            if (loss := self.module.update(Batch(steps), step)) is not None:
                self._agent.log("intrinsic_loss", loss)
            return info

        return both

    def save(self, folder: Path) -> None:
        self._checkpoint.write(str(folder / _PREFIX))
        (folder / f"{_PREFIX}.msgpack").write_bytes(to_bytes(self._statistics))

    def restore(self, folder: Path) -> None:
        with plain_name(folder) as plain:
            self._checkpoint.read(str(plain / _PREFIX)).assert_consumed()
        self._statistics = from_bytes((folder / f"{_PREFIX}.msgpack").read_bytes(), _Statistics)

    def _rewards(self, steps: Transition) -> tf.Tensor:
        rewards = self.module.rewards(Batch(steps))
        if not (tf.is_tensor(rewards) and rewards.shape.rank == 1):
            raise ConfigError(
                f"{type(self.module).__name__}.rewards must give one value for each step, as [N], "
                f"not {getattr(rewards, 'shape', rewards)}"
            )
        return tf.cast(rewards, tf.float32)

    def _scale(self, by_stream: Sequence[np.ndarray]) -> float:
        statistics = self._statistics
        so_far = [*statistics.so_far, *[0.0] * len(by_stream)][: len(by_stream)]
        sums = [
            returns_so_far(rewards, np.zeros(len(rewards), bool), self._gamma, before)
            for rewards, before in zip(by_stream, so_far, strict=True)
        ]
        statistics.so_far = [float([x, *own[-1:]][-1]) for x, own in zip(so_far, sums, strict=True)]
        statistics.returns.update(np.concatenate(sums)[:, None])
        return statistics.returns.factor.item()


def _single_steps(experience: Transition) -> Transition:
    """Sequences, [B, T, ...], become [B * T, ...]."""
    now, chosen, then = experience
    steps = Transition(now, chosen._replace(state=()), then)
    if then.reward.shape.rank == 1:
        return steps
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), steps)
