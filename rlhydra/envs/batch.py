"""Environments as rows of one batch: checked at every step, and summed up after each episode."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.actions import by_part
from rlhydra.envs.columns import NEXT_OBSERVATION, as_extras, by_number
from rlhydra.envs.episodes import Summary
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.infos import REDUCTIONS, as_number, extra_in, looked_up
from rlhydra.envs.portable.instance import Game
from rlhydra.envs.portable.randomness import global_state
from rlhydra.envs.remote import step_together
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import EnvError, NotFiniteStepError
from rlhydra.system.arrays import all_finite


class EnvBatch(ABC):
    """Each row is a stream of episodes. A subclass says what is behind the rows.

    Every array has a row for each stream, and is overwritten in place:

    - `observation`: one array for each leaf. After an episode it holds the final observation.
    - `reward`, `terminated`, `truncated`: of the row's latest step.
    - `steps`: of its current episode. `playing`: that episode has not ended.
    - `outcome`: the columns that the latest step gave, with `env.extras` unless it evaluates.

    An environment has `width` rows, and is `running` until its episode has ended. Methods take the
    numbers of environments. `on_step` is called whenever a row has a new observation.
    """

    width = 1
    resets_by_stepping = False  # so it must be stepped even while no row is in an episode

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        evaluation: bool,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.spaces = spaces
        self.on_step = on_step
        self._config, self._evaluation = config, evaluation
        self._metrics = config.env.info_metrics

    def __len__(self) -> int:
        return len(self.playing)

    def open(self, rows: int) -> None:
        """Makes this a batch of that many environments, none of them in an episode."""
        rows *= self.width
        self.observation = [np.zeros((rows, *x.shape), x.dtype) for x in self.spaces.leaves]
        self._leaves = list(zip(self.spaces.leaves, self.observation, strict=True))
        self.reward, self.steps = np.zeros(rows), np.zeros(rows, int)
        self.playing, self.terminated, self.truncated = np.zeros((3, rows), bool)
        self.running = self.playing
        ends = {"terminated": self.terminated, "truncated": self.truncated}
        self.outcome = {
            "reward": self.reward,
            **ends,
            **by_number(NEXT_OBSERVATION, self.observation),
        }
        shapes = {} if self._evaluation else self.spaces.extras
        self._extras = {name: np.zeros((rows, *shapes[name]), np.float32) for name in shapes}
        self.outcome |= as_extras(self._extras)

    @abstractmethod
    def step(self, rows: Sequence[int], env_actions: Any) -> None:
        """Steps these rows, each with `env_actions[row]`."""

    @abstractmethod
    def summary(self, row: int) -> Summary:
        """Of the episode that has just ended there."""

    def game(self, row: int) -> Game:
        """A subclass whose games last several episodes says more."""
        return Game(int(self.steps[row]), 1, None, not self.playing[row])

    def allowed(self) -> np.ndarray | None:
        """The rows' action masks, if there are any."""
        return self.spaces.allowed(self.observation) if self.spaces.mask else None

    def close(self) -> None:  # noqa: B027 - not every batch holds anything
        pass

    def _check_observations(self) -> None:
        if (allowed := self.allowed()) is not None:
            parts = by_part(allowed, self.spaces.action.counts)
            stuck = np.column_stack([self.playing & ~part.any(1) for part in parts])
            for row, part in np.argwhere(stuck):
                where = f" in part {part} of the action" if len(parts) > 1 else ""
                raise EnvError(
                    f"the action mask at step {self.steps[row]} of an episode allows nothing{where}"
                )
        for leaf, values in self._leaves:
            if leaf.dtype == "float32" and not all_finite(values):
                row = next(at for at, own in enumerate(values) if not np.isfinite(own).all())
                where = f"at step {self.steps[row]} of an episode"
                raise NotFiniteStepError(
                    f"{leaf.name} holds NaN or infinity {where}: {values[row]}", row
                )

    def _not_finite(self, what: str, value: Any, row: int) -> NotFiniteStepError:
        where = f"{what} at step {self.steps[row]} of an episode"
        return NotFiniteStepError(f"{where} is {value}", row)

    def _require_metric(self, name: str, steps: int) -> None:
        """`steps` of an episode had it. Leaving out an episode with none would bias the mean."""
        if not steps and self._metrics[name] != "sum":
            raise EnvError(f"env.info_metrics.{name}: no info of a whole episode had this key")


class RowByRow(EnvBatch):
    """Rows that are reset and stepped one at a time, so that any of them can wait."""

    def open(self, rows: int) -> None:
        super().open(rows)
        awaits_end = self._evaluation or self._config.train.episodes_per_iteration is not None
        self._most_steps = self._config.eval.max_episode_steps if awaits_end else math.inf
        first = self.spaces.leaves[0]
        is_vector = not first.path and first.dtype == "float32"
        # The forms of an observation that need no look before they are copied.
        self._plain = [(first.shape, np.dtype(kind)) for kind in ("f8", "f4") if is_vector]
        self._returns = [0.0] * len(self)
        self._reported: list[dict[str, list[float]]] = [{} for _ in range(len(self))]

    def begin(self, row: int, seed: int, levels: Mapping[str, Any], number: int = 0) -> None:
        """The episode's `number` matters only in a game."""
        self._observe(row, self._reset(row, seed, levels))
        self.steps[row], self.playing[row], self._returns[row] = 0, True, 0.0
        self.terminated[row] = self.truncated[row] = False
        self._check_observations()
        self._reported[row] = {name: [] for name in self._metrics}

    def step(self, rows: Sequence[int], env_actions: Any) -> None:
        if self._most_steps < math.inf and self.steps[rows].max() == self._most_steps:
            raise EnvError(
                f"an episode outlasted eval.max_episode_steps={self._most_steps}; "
                "give the environment a time limit with env.kwargs.max_episode_steps"
            )
        # Only what must be is done row by row. The rest is written and checked for all at once.
        reads_info, returns, rewards = self._metrics or self._extras, self._returns, self.reward
        self.steps[slice(None) if len(rows) == len(self) else rows] += 1
        for row, outcome in zip(rows, self._step(rows, env_actions), strict=True):
            observation, reward, terminated, truncated, info = outcome
            self._observe(row, observation)
            if not (isinstance(reward, float) and math.isfinite(reward)):
                reward = self._number(reward, "the reward", row)
            rewards[row] = reward
            returns[row] += float(reward)
            if reads_info:
                self._read_info(row, info)
            if terminated or truncated:
                self.terminated[row], self.truncated[row] = bool(terminated), bool(truncated)
                self.playing[row] = False
        self._check_observations()

    def summary(self, row: int) -> Summary:
        game, changed = self.game(row), self._evaluation or self._config.env.train_wrappers
        length = float(self.steps[row] * self._config.env.action_repeat - game.repeats_left)
        summary = {"return": self._returns[row], "episode_length": length}
        if changed and game.over and game.raw_return is not None:
            summary["raw_return"] = game.raw_return
        for name, values in self._reported[row].items():
            self._require_metric(name, len(values))
            summary[name] = float(REDUCTIONS[self._metrics[name]](values))
        return summary

    @abstractmethod
    def _reset(self, row: int, seed: int, levels: Mapping[str, Any]) -> Any:
        """The first observation of the episode that this seed names, at these curriculum levels."""

    @abstractmethod
    def _step(self, rows: Sequence[int], env_actions: Any) -> Iterable[tuple[Any, ...]]:
        """Gymnasium's five values for each of the rows."""

    def _observe(self, row: int, observation: Any) -> None:
        if (
            type(observation) is np.ndarray
            and (observation.shape, observation.dtype) in self._plain
        ):
            self.observation[0][row] = observation
        else:
            for leaf, values in self._leaves:
                values[row] = leaf.view(observation)
        self.on_step()

    def _read_info(self, row: int, info: Any) -> None:
        for name, values in self._reported[row].items():
            if (value := looked_up(info, name)) is not None:
                values.append(self._number(value, f"info[{name!r}]", row))
        for name, column in self._extras.items():
            column[row] = extra_in(info, name, self.steps[row], column.shape[1:])

    def _number(self, value: Any, what: str, row: int) -> float:
        if not math.isfinite(number := as_number(value)):
            if what == "the reward" and (problem := vector_reward(value)):
                raise EnvError(problem)
            raise self._not_finite(what, value, row)
        return number


class Instances(RowByRow):
    """One instance of the config's environment for each row, made when it is first needed.

    With `own_randomness`, each episode that begins has its own state of the global generators.
    """

    def __init__(self, *arguments: Any, own_randomness: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.own_randomness = own_randomness or self._config.env.own_process
        self.instances: list[Any] = []

    def open(self, rows: int) -> None:
        for row, instance in enumerate(self.instances):
            game = instance.game()
            if game.raw_return is not None and not (
                game.over or self.spaces.agents
            ):  # a wrapper might go on with it
                instance.close()
                self.instances[row] = self._instance()
        while len(self.instances) < rows:
            self.instances.append(self._instance())
        super().open(rows)

    def game(self, row: int) -> Game:
        return self.instances[row].game()

    def close(self) -> None:
        for instance in self.instances:
            instance.close()

    def global_state(self) -> int:
        """Of the global generators that its instances draw from, unless they have their own."""
        if self._config.env.python and not self.own_randomness:
            self.instances = self.instances or [self._instance()]
            return self.instances[0].host.ask("global_state")
        return global_state()

    def _instance(self) -> Any:
        instance = open_instance(self._config.env, self._evaluation, self.spaces)
        self.on_step()
        return instance

    def _reset(self, row: int, seed: int, levels: Mapping[str, Any]) -> Any:
        return self.instances[row].reset(seed, levels, self.own_randomness)[0]

    def _step(self, rows: Sequence[int], env_actions: Any) -> Iterable[tuple[Any, ...]]:
        if self._config.env.is_remote:
            whole = isinstance(env_actions, np.ndarray)
            actions = env_actions[rows] if whole else [env_actions[row] for row in rows]
            instances = [self.instances[row] for row in rows]
            return step_together(instances, actions, [*self._metrics, *self._extras])
        # One at a time, so that an observation is copied before another instance could reuse it.
        return (self.instances[row].step(env_actions[row]) for row in rows)


def vector_reward(reward: Any) -> str | None:
    """What to tell the user, if the reward is several numbers."""
    if isinstance(reward, float) or not (isinstance(reward, Mapping) or np.size(reward) > 1):
        return None
    return (
        f"the reward is {reward}, and agents learn from one number. A wrapper can weigh the "
        "objectives; this one adds up a vector: env.wrappers=[{_target_:gymnasium.wrappers."
        "TransformReward,func:{_target_:numpy.sum,_partial_:true}}]"
    )
