"""What an environment did, and the little that is needed to rebuild it."""

import math
from collections.abc import Collection
from statistics import fmean

import msgspec
import numpy as np

from rlhydra.envs.columns import NEXT_OBSERVATION, OBSERVATION, Steps, numbered

Summary = dict[str, float]  # of one episode: return, episode_length and env.info_metrics


def without_equal_raw_returns(summaries: list[Summary], logged: Collection[str]) -> list[Summary]:
    """Drops raw_return unless a wrapper has changed a return, or it is among the `logged` infos."""
    if "raw_return" in logged or any(map(_has_changed_return, summaries)):
        return summaries
    return [{k: one[k] for k in one if k not in _raw_returns(one)} for one in summaries]


def mean_of(summaries: list[Summary]) -> Summary:
    """Of the values that all have. An agent's own, NAME/AGENT, counts where it has taken part.

    Against an opponent each seat has the same weight, however often it was played.
    """
    shared = [name for name in summaries[0] if all(name in one for one in summaries)]
    of_agents = sorted({name for one in summaries for name in one if "/" in name})
    means = {n: fmean(one[n] for one in summaries if n in one) for n in (*shared, *of_agents)}
    seats = [name.removeprefix("win_rate") for name in of_agents if name.startswith("win_rate/")]
    by_seat = [name for name in shared if seats and all(name + seat in means for seat in seats)]
    return means | {name: fmean(means[name + seat] for seat in seats) for name in by_seat}


def _has_changed_return(summary: Summary) -> bool:
    return not all(
        same_return(summary[raw], summary[raw.removeprefix("raw_")])
        for raw in _raw_returns(summary)
    )


def _raw_returns(summary: Summary) -> list[str]:
    """The names of the whole one and of each agent's."""
    return [name for name in summary if name.partition("/")[0] == "raw_return"]


def same_return(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-6)


class Segment(msgspec.Struct):
    """Consecutive steps of one environment: a record of columns, and where they leave it."""

    steps: Steps
    last_policy_state: list[np.ndarray] = []  # after the last step
    last_began_at: int = 0  # the run's step count when the last episode began
    # A game lasts several episodes if a wrapper ends one at each lost life.
    game_steps: int = 0  # of the last game, also in earlier segments; 0 if it is over
    earlier_began_at: list[int] = []  # of that game's episodes before the last
    batch: bytes = b""  # a vector environment's state, or the unanswered steps of several agents

    def __len__(self) -> int:
        return len(self.reward)

    def with_reward(self, reward: np.ndarray) -> "Segment":
        return msgspec.structs.replace(self, steps=self.steps | {"reward": reward})

    @property
    def observation(self) -> list[np.ndarray]:
        return numbered(self.steps, OBSERVATION)

    @property
    def next_observation(self) -> list[np.ndarray]:
        return numbered(self.steps, NEXT_OBSERVATION)

    @property
    def action(self) -> np.ndarray:
        return self.steps["action"]

    @property
    def reward(self) -> np.ndarray:
        return self.steps["reward"]

    @property
    def first(self) -> np.ndarray:
        return self.steps["first"]

    @property
    def terminated(self) -> np.ndarray:
        return self.steps["terminated"]

    @property
    def truncated(self) -> np.ndarray:
        return self.steps["truncated"]


class EnvState(msgspec.Struct):
    """Where one environment stands. The learner keeps it, so that a worker may be lost."""

    episodes: int = 0  # how many have begun, which names the seed of the current one
    began_at: int = 0  # the run's step count then, which names its curriculum levels
    actions: list[np.ndarray] = []  # of the current game in pieces; none between games
    observation: list[np.ndarray] = []  # what replaying those actions must lead to
    policy_state: list[np.ndarray] = []
    earlier_began_at: list[int] = []  # of the game's episodes before the current one
    batch: bytes = b""  # as in a `Segment`

    def advance(self, segment: Segment) -> None:
        self.episodes += np.count_nonzero(segment.first)
        if segment.game_steps > len(segment):
            self.actions.append(segment.action)
        else:
            self.actions = [segment.action[-segment.game_steps :]] if segment.game_steps else []
        self.began_at, self.earlier_began_at = segment.last_began_at, segment.earlier_began_at
        self.observation = [leaf[-1, ...] for leaf in segment.next_observation]
        self.policy_state, self.batch = segment.last_policy_state, segment.batch
