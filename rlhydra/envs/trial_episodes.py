"""Plays random actions before a run, to find what an environment's spaces do not show."""

import functools
import io
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import vector_reward
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import same_return
from rlhydra.envs.hazards import WRAPPED_SCORE, Hazard, images_beyond_bounds
from rlhydra.envs.portable.infos import as_number, looked_up
from rlhydra.envs.portable.masks import MASK
from rlhydra.envs.portable.team_instance import Moment, Report, weighted_sum
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.envs.team import Team
from rlhydra.errors import ConfigError
from rlhydra.system.precision import entry_name, float32_step, is_coarse, would_be_lost

OWN_PROCESS = "env.own_process=true gives each instance a process of its own"
_STEPS = 20
# An action that is kept across a reset may show in one start of twenty, as with sticky actions.
_STARTS, _FEWEST_STARTS, _STEPS_OF_A_START = 150, 3, 2
_SECONDS_FOR_STARTS = 0.3  # an environment with slow resets gets fewer
_STEPS_TO_FIND_A_KEY = 2000
_LARGE, _FOR_A_CUE = (
    100,
    10,
)  # the size from which a constant is suspect, and the episodes that it gets
_REWARD = "The reward"


class Step(NamedTuple):
    """A reset counts as one, with no reward."""

    observation: list[np.ndarray]
    info: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    exact: Mapping[str, np.ndarray] = {}  # what becomes float32, by its name

    def fingerprint(self) -> list[Any]:
        """In bytes, so that a NaN equals itself; it is reported once the run meets it."""
        return [*(leaf.tobytes() for leaf in self.observation), repr(self.reward), *self[3:5]]


def random_steps(
    instance: Any, spaces: Spaces, seed: int, levels: Mapping[str, Any], own_randomness: bool = True
) -> Iterator[Step]:
    """The reset, and then the steps of one episode of random actions."""
    rng = np.random.default_rng(seed)
    if spaces.agents:
        yield from _random_moves(
            instance, spaces, instance.reset(seed, levels, own_randomness), rng
        )
        return
    observation, info = instance.reset(seed, levels, own_randomness)
    yield (step := Step(spaces.split(observation), info, exact=_exact(spaces.leaves, observation)))
    while not (step.terminated or step.truncated):
        allowed = spaces.allowed([leaf[None] for leaf in step.observation]) if spaces.mask else None
        [action] = spaces.action.to_env(spaces.action.sample(rng, 1, allowed))
        observation, reward, terminated, truncated, info = instance.step(action)
        if problem := vector_reward(reward):
            raise ConfigError(f"env: {problem}")
        ends = bool(terminated), bool(truncated)
        seen, exact = spaces.split(observation), _exact(spaces.leaves, observation)
        yield (step := Step(seen, info, as_number(reward), *ends, exact))


def _exact(leaves: Sequence[Leaf], observation: Any, whose: str = "") -> dict[str, np.ndarray]:
    return {whose + x.name: x.exact(observation) for x in leaves if x.dtype == "float32"}


def _random_moves(
    instance: Any, spaces: Spaces, moment: Moment, rng: np.random.Generator
) -> Iterator[Step]:
    """Each step has what all its agents have seen, and their infos and rewards in one."""
    team = Team(spaces)
    while True:
        reports, actions = list(map(Report._make, moment[0])), {}
        state = [] if moment[1] is None else team.state(moment[1])
        seen: list[list[Any]] = [[] for _ in spaces.leaves]
        infos: dict[str, Any] = {}
        exact: dict[str, np.ndarray] = {}
        for agent, observation, _, _, _, info, acts in reports:
            if observation is not None:
                own = [*team.observation(agent, observation, info, acts), *state]
                for arrays, array in zip(seen, own, strict=False):
                    arrays.append(np.copy(array))
                member = team.members[agent]
                exact |= _exact(member.leaves, observation, f"{member.name}'s ")
            if acts:
                actions[agent] = team.random_action(agent, observation, info, rng)
            infos |= info if isinstance(info, Mapping) else {}
        reward = weighted_sum((report.agent, as_number(report.reward)) for report in reports)
        yield Step(list(map(np.array, seen)), infos, reward, not actions, exact=exact)
        if not actions:
            return
        moment = instance.step(actions)


Record = list[Step] | None  # None if a wrapper went on with the last game, instead of a new one


class TrialEpisodes:
    """With `own_randomness`, each episode has its own state of the global generators."""

    def __init__(self, config: Config, spaces: Spaces, own_randomness: bool = True) -> None:
        self._config, self._spaces, self._own_randomness = config, spaces, own_randomness
        # Swapping those states costs more than most steps, so long trials first do without.
        self._quick = TrialEpisodes(config, spaces, False) if own_randomness else self
        self._name, self._levels = config.env.name, final_levels(config.env.curriculum)

    def first_steps(self, instance: Any) -> list[Step]:
        """Of an instance that has not been used."""
        return list(self._steps(instance, 0, _STEPS))

    def in_steps(self, steps: list[Step]) -> Iterator[Hazard]:
        config, spaces = self._config, self._spaces
        yield from images_beyond_bounds(config.env, spaces, [step.observation for step in steps])
        unseen = config.env.action_masks and spaces.action.counts and not spaces.mask
        if unseen and looked_up(steps[0].info, MASK) is None and _has_key(steps, MASK):
            yield Hazard(
                "ignored_mask",
                f"{self._name} has an action mask that is ignored, since only step returns it.",
                f"Put {MASK} into the info of reset too, or set env.action_masks=false.",
            )

    def in_replays(
        self, once: list[Step], one: Any, other: Any, make: Callable[[], Any]
    ) -> Iterator[Hazard]:
        """Plays the first steps of `one` in the `other` instance, again, and beside that one."""
        elsewhere, again = self._played(other), self._played(one)
        step, alike = _first_difference(once, again), _first_difference(once, elsewhere) is None
        if step is None and again:
            step = _first_difference(once, self._played(one, beside=other))
            if step is not None:  # which may also be the wear of three episodes; a new one decides
                with closing(make()) as new:
                    if _first_difference(once, self._played(new, beside=other)) is not None:
                        raise self._shared_state()
        with redirect_stdout(io.StringIO()):  # some environments print at every reset
            if step is None and self._quick._difference_after_other_episodes(one) is not None:
                step = self._difference_after_other_episodes(one)
        if step is not None:
            yield Hazard(
                "unreplayable_env",
                f"{self._name} cannot be replayed: the same seed and actions gave another episode, "
                f"from step {step} on. So the result may not be reproducible.",
                "Call super().reset(seed=seed), draw from self.np_random, and keep nothing from "
                "one episode to the next, such as the last action. For hardware, set "
                "env.replayable=false.",
            )
        elif not alike:
            yield Hazard(
                "unlike_instances",
                f"Instances of {self._name} differ, so evaluation has another task than training.",
                "Give any generator in its constructor a fixed seed.",
            )

    def in_precision(self, steps: list[Step], instance: Any) -> Iterator[Hazard]:
        """A cue may be the same throughout an episode, so a large constant gets more episodes."""
        spans = self._spans([steps])
        if any((is_coarse(*span) & (np.abs(span[1]) >= _LARGE)).any() for span in spans.values()):
            more = (list(self._steps(instance, seed, _STEPS // 2)) for seed in range(1, _FOR_A_CUE))
            spans = self._spans([steps, *more])
        for name, (low, high) in spans.items():
            for at in np.flatnonzero(would_be_lost(low, high))[:1]:
                size, width = high.flat[at], high.flat[at] - low.flat[at]
                cure = "set train.reward_shift" if name == _REWARD else "subtract its offset"
                yield Hazard(
                    "lost_in_float32",
                    f"{entry_name(name, high.shape, at)} of {self._name} is about {size:.6g} and "
                    f"varies by {width:.3g}. Networks compute in float32, whose steps are "
                    f"{float32_step(size):.3g} there, so that variation would be lost.",
                    f"Bring it near 0 while it is still float64: {cure}"
                    + ("." if name == _REWARD else " in the environment or in a wrapper."),
                )

    def _spans(self, episodes: list[list[Step]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        values: dict[str, list[Any]] = {}
        train = self._config.train
        scale = train.reward_scale if isinstance(train.reward_scale, float | int) else 1
        for at, step in (pair for steps in episodes for pair in enumerate(steps)):
            paid = {_REWARD: np.array(step.reward * scale + train.reward_shift)} if at else {}
            for name, value in {**step.exact, **paid}.items():
                values.setdefault(name, []).append(value)
        return {
            name: (np.array(np.min(x, 0)), np.array(np.max(x, 0))) for name, x in values.items()
        }

    def in_score(self, evaluation: Any) -> Iterator[Hazard]:
        """A wrapper may only delay the rewards, so the verdict waits for the episode's end."""
        total = 0.0
        for at, step in enumerate(self._steps(evaluation, 0, self._config.eval.max_episode_steps)):
            total += step.reward
            if (raw := (game := evaluation.game()).raw_return) is None:
                return
            equal = same_return(raw, total)
            if game.over and not equal:
                yield WRAPPED_SCORE
            if equal and at >= _STEPS:
                return

    def in_infos(self, *instances: Any) -> Iterator[Hazard]:
        """A sum is the one metric that has a value, 0, even if its key is misspelt."""
        missing = [name for name, how in self._config.env.info_metrics.items() if how == "sum"]
        keys: set[str] = set()
        for instance in instances:
            play = functools.partial(self._quick._steps, instance, count=_STEPS_TO_FIND_A_KEY)
            episodes = map(play, itertools.count())
            steps = (step for episode in episodes for step in itertools.islice(episode, 1, None))
            for step in itertools.islice(steps, _STEPS_TO_FIND_A_KEY if missing else 0):
                keys.update(map(str, step.info or ()))
                if not (missing := [name for name in missing if not _has_key([step], name)]):
                    return
        for name in missing:
            yield Hazard(
                "absent_metric",
                f"env.info_metrics.{name}: no info had this key in {_STEPS_TO_FIND_A_KEY:,} random "
                "steps, so its sum would be logged as 0.",
                f"Unless the key is rare, correct its name. The infos had: {sorted(keys)}.",
            )

    def _difference_after_other_episodes(self, instance: Any) -> int | None:
        """Plays many short starts, and then the same backwards, so that each has another past."""
        records: list[Record] = []
        fastest = math.inf  # which a busy machine changes less than it does the total
        for seed in range(_STARTS):
            started = time.perf_counter()
            records.append(self._played(instance, seed, _STEPS_OF_A_START))
            fastest = min(fastest, time.perf_counter() - started)
            if len(records) >= _FEWEST_STARTS and len(records) * fastest > _SECONDS_FOR_STARTS:
                break
        for seed, record in reversed(list(enumerate(records))):
            step = _first_difference(record, self._played(instance, seed, _STEPS_OF_A_START))
            if step is not None:
                return step
        return None

    def _played(
        self, instance: Any, seed: int = 0, count: int = _STEPS, beside: Any = None
    ) -> Record:
        others = self._steps(beside, seed + 2, count) if beside else iter(())
        record = []
        for step in self._steps(instance, seed, count):
            record.append(step)
            next(others, None)
        return record if instance.game().episodes == 1 else None

    def _steps(self, instance: Any, seed: int, count: int) -> Iterator[Step]:
        steps = random_steps(instance, self._spaces, seed, self._levels, self._own_randomness)
        return itertools.islice(steps, 1 + count)

    def _shared_state(self) -> ConfigError:
        apart = self._config.env.own_process
        where = "a file or a server" if apart else f"a module. {OWN_PROCESS}"
        return ConfigError(
            f"env: stepping one instance of {self._name} changes another, through {where}."
        )


def _has_key(steps: list[Step], name: str) -> bool:
    return any(looked_up(step.info, name) is not None for step in steps)


def _first_difference(ours: Record, theirs: Record) -> int | None:
    pairs = enumerate(zip(ours or (), theirs or (), strict=False))
    return next((at for at, (a, b) in pairs if a.fingerprint() != b.fingerprint()), None)
