"""PettingZoo environments as a batch, in which each agent of each environment is a row."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rlhydra.envs.batch import Instances, vector_reward
from rlhydra.envs.episodes import Summary, same_return
from rlhydra.envs.portable.infos import REDUCTIONS, as_number, looked_up
from rlhydra.envs.portable.masks import MASK
from rlhydra.envs.portable.team_instance import Moment, Report
from rlhydra.envs.team import Team
from rlhydra.errors import EnvError

Player = Callable[[Report], Any]  # gives the action, in that agent's own space
Opponent = Callable[[int], Player]  # a new one for the episode with this seed


@dataclass
class _Episode:
    seat: int | None  # the one agent that we play, if there is an opponent
    opponent: Player | None
    steps: int = 0
    returns: dict[int, float] = field(default_factory=dict)  # of the agents that have taken part
    theirs: dict[int, Any] = field(default_factory=dict)  # the opponent's next actions


class TeamBatch(Instances):
    """Environment e has the rows e * width and those after it, one for each possible agent.

    A row is `playing` if its agent is ours and acts in the next step. So it is not while the agent
    is absent, or waits for its turn. `steps` counts the agent's own actions. `outcome` has three
    more columns: `answered`, whether the rest of it is what came of the row's last action; `moved`,
    whether the environment has just made a step; and `opened`, whether that opened its episode.
    """

    def __init__(self, *arguments: Any, opponent: Opponent | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.width, self._team, self._opponent = self.spaces.width, Team(self.spaces), opponent
        config = self._config
        minds = config.env.action_masks and "ignored_mask" not in config.allow
        self._unmasked = [minds and m.action.counts and not m.mask for m in self._team.members]

    def open(self, rows: int) -> None:
        """With that many environments."""
        super().open(rows)
        self.running = np.zeros(rows, bool)
        self._owed, self._answered, self._moved, self._opened = np.zeros((4, len(self)), bool)
        self.outcome |= {"answered": self._answered, "moved": self._moved, "opened": self._opened}
        self._episodes = [_Episode(None, None) for _ in range(rows)]
        for leaf, values in self._leaves:  # the policy is also shown the rows that do not act
            values[...] = np.reshape(leaf.choices[0], leaf.shape) if leaf.choices else 0
            values += self.spaces.is_mask(leaf)

    def rows_of(self, env: int) -> slice:
        return slice(env * self.width, (env + 1) * self.width)

    def begin(self, row: int, seed: int, levels: Mapping[str, Any], number: int = 0) -> None:
        """In the environment `row`. Against an opponent, the episode's `number` gives our seat."""
        opponent, rows = self._opponent and self._opponent(seed), self.rows_of(row)
        self._episodes[row] = _Episode(number % self.width if opponent else None, opponent)
        self.steps[rows], self._owed[rows] = 0, False
        self._reported[rows] = [{name: [] for name in self._metrics} for _ in range(self.width)]
        self._take(row, self.instances[row].reset(seed, levels, self.own_randomness))
        self._check_observations()

    def step(self, rows: Sequence[int], env_actions: Any) -> None:
        """Each of the environments `rows` makes one step."""
        self._answered[:] = self._moved[:] = False
        for env in rows:
            self.move(env, env_actions[self.rows_of(env)])
        self._check_observations()

    def move(self, env: int, env_actions: Any) -> None:
        """With an action for each of its rows. Only those of the rows that are `playing` count."""
        episode, rows = self._episodes[env], self.rows_of(env)
        if episode.steps == self._most_steps:
            raise EnvError(
                f"an episode outlasted eval.max_episode_steps={self._most_steps}; "
                "the environment must end it, by flagging every agent"
            )
        acting = self.playing[rows]
        ours = {at: self._team.action(at, env_actions[at]) for at in acting.nonzero()[0].tolist()}
        self.steps[rows] += acting
        self._owed[rows] |= acting
        self._moved[rows], self._opened[rows] = True, not episode.steps
        episode.steps += 1
        self._take(env, self.instances[env].step(dict(sorted((ours | episode.theirs).items()))))

    def summary(self, row: int) -> Summary:
        """Means over the agents that we have played, and each one's own values as NAME/AGENT."""
        episode, first = self._episodes[row], row * self.width
        ours = sorted(episode.returns) if episode.seat is None else [episode.seat]
        values = {at: {"return": episode.returns.get(at, 0.0)} for at in ours}
        is_changed = self._evaluation or self._config.env.train_wrappers
        raw = self.instances[row].raw_returns() if is_changed else []
        for at, own in values.items():
            if raw and all(map(math.isfinite, raw)):
                own["raw_return"] = raw[at]
            if episode.seat is not None:
                own |= _verdict(episode.returns, at)
            for name, seen in self._reported[first + at].items():
                if seen or self._metrics[name] == "sum":
                    own[name] = float(REDUCTIONS[self._metrics[name]](seen))
        summary = {"return": 0.0, "episode_length": float(episode.steps)}
        for name in dict.fromkeys(name for own in values.values() for name in own):
            summary[name] = fmean(own[name] for own in values.values() if name in own)
        for name in self._metrics if self.steps[self.rows_of(row)].any() else ():
            self._require_metric(name, name in summary)
        members = self._team.members
        return summary | {
            f"{n}/{members[at].name}": x for at in ours for n, x in values[at].items()
        }

    def _take(self, env: int, moment: Moment) -> None:
        (reports, given), episode, first = moment, self._episodes[env], env * self.width
        state = [] if given is None else self._team.state(given)
        self.playing[self.rows_of(env)], episode.theirs = False, {}
        for report in map(Report._make, reports):
            at, reward = report.agent, self._reward(report, first + report.agent)
            episode.returns[at] = episode.returns.get(at, 0.0) + reward
            if episode.seat in (None, at):
                self._hear(first + at, report, reward, state)
            elif report.acts and episode.opponent:
                episode.theirs[at] = episode.opponent(report)
        self.running[env] = any(report[-1] for report in reports)
        self.on_step()

    def _hear(self, row: int, report: Report, reward: float, state: list[np.ndarray]) -> None:
        if self._owed[row]:
            self._owed[row], self._answered[row], self.reward[row] = False, True, reward
            self.terminated[row], self.truncated[row] = report.terminated, report.truncated
            if self._metrics or self._extras:
                self._read_info(row, report.info)
        elif report.acts:  # for the first time, or again after it has left
            self.steps[row] = 0
        else:
            return
        self.playing[row] = report.acts
        if self._unmasked[report.agent] and looked_up(report.info, MASK) is not None:
            raise EnvError(
                f"the agent {self._team.members[report.agent].name} has an action mask that would "
                f"be ignored, since no info of the reset had one. Put {MASK} into those too, or "
                "set env.action_masks=false."
            )
        if report.observation is not None:
            own = self._team.observation(report.agent, report.observation, report.info, report.acts)
            for values, new in zip(self.observation, [*own, *state], strict=False):
                values[row] = new

    def _reward(self, report: Report, row: int) -> float:
        if not math.isfinite(reward := as_number(report.reward)):
            if problem := vector_reward(report.reward):
                raise EnvError(problem)
            name = self._team.members[report.agent].name
            raise self._not_finite(f"the reward of the agent {name}", report.reward, row)
        return reward


def _verdict(returns: Mapping[int, float], seat: int) -> Summary:
    """The highest return wins."""
    ours = returns.get(seat, 0.0)
    best = max((value for at, value in returns.items() if at != seat), default=0.0)
    draw = same_return(ours, best)
    results = {"win": ours > best and not draw, "draw": draw, "loss": ours < best and not draw}
    return {f"{name}_rate": float(is_so) for name, is_so in results.items()}
