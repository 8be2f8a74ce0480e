"""What an environment did, and the little that is needed to rebuild it."""

import msgspec
import numpy as np


class Segment(msgspec.Struct):
    """Consecutive steps of one environment. Every array's first axis is time."""

    observation: list[np.ndarray]
    action: np.ndarray
    reward: np.ndarray
    next_observation: list[np.ndarray]  # at an episode's end, its true final observation
    first: np.ndarray  # the step opens an episode
    terminated: np.ndarray
    truncated: np.ndarray

    def __len__(self) -> int:
        return len(self.reward)


class EnvState(msgspec.Struct):
    """Where one environment stands. The learner keeps it, so that a worker may be lost."""

    episodes: int = 0  # how many have begun, which names the seed of the current one
    actions: list[np.ndarray] = []  # of the current episode in pieces; none between episodes
    observation: list[np.ndarray] = []  # what replaying those actions must lead to
    episode_return: float = 0.0

    def advance(self, segment: Segment) -> list[tuple[float, int]]:
        """Moves past `segment`; returns (return, length) of each episode that ended in it."""
        ended = []
        starts = sorted({0, *np.flatnonzero(segment.first).tolist()})
        for start, stop in zip(starts, [*starts[1:], len(segment)], strict=True):
            if segment.first[start]:
                self.episodes += 1
                self.actions, self.episode_return = [], 0.0
            self.actions.append(segment.action[start:stop])
            self.episode_return += float(segment.reward[start:stop].sum())
            if segment.terminated[stop - 1] or segment.truncated[stop - 1]:
                ended.append((self.episode_return, sum(map(len, self.actions))))
                self.actions = []
        self.observation = [leaf[-1, ...] for leaf in segment.next_observation]
        return ended
