"""What an environment did, and the little that is needed to rebuild it."""

import msgspec
import numpy as np

Summary = dict[str, float]  # of one episode: return, episode_length and env.info_metrics


class Segment(msgspec.Struct):
    """Consecutive steps of one environment. Up to `policy_state`, arrays' first axis is time."""

    observation: list[np.ndarray]
    action: np.ndarray
    reward: np.ndarray
    next_observation: list[np.ndarray]  # at an episode's end, its true final observation
    first: np.ndarray  # the step opens an episode
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray] = {}  # the environment's, and an on-policy agent's log_prob
    policy_state: list[np.ndarray] = []  # before the step, for recurrent agents
    last_policy_state: list[np.ndarray] = []  # after the last step
    last_began_at: int = 0  # the run's step count when the last episode began

    def __len__(self) -> int:
        return len(self.reward)


class EnvState(msgspec.Struct):
    """Where one environment stands. The learner keeps it, so that a worker may be lost."""

    episodes: int = 0  # how many have begun, which names the seed of the current one
    began_at: int = 0  # the run's step count then, which names its curriculum levels
    actions: list[np.ndarray] = []  # of the current episode in pieces; none between episodes
    observation: list[np.ndarray] = []  # what replaying those actions must lead to
    policy_state: list[np.ndarray] = []

    def advance(self, segment: Segment) -> None:
        starts = np.flatnonzero(segment.first)
        self.episodes += len(starts)
        if segment.terminated[-1] or segment.truncated[-1]:
            self.actions = []
        elif len(starts):
            self.actions = [segment.action[starts[-1] :]]
        else:
            self.actions.append(segment.action)
        self.began_at = segment.last_began_at
        self.observation = [leaf[-1, ...] for leaf in segment.next_observation]
        self.policy_state = segment.last_policy_state
