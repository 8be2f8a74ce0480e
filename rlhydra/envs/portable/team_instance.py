"""One instance of a PettingZoo environment, whose two interfaces are made to look alike."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlhydra.backend.simulators import seed_lazily
from rlhydra.envs.portable.factory import Recipe
from rlhydra.envs.portable.infos import as_number
from rlhydra.envs.portable.instance import Game, Instance
from rlhydra.envs.portable.wrappers import RewardTap, is_in_turns
from rlhydra.errors import EnvError

_STEP_VALUES = ("observations", "rewards", "terminations", "truncations", "infos")
_BOOKKEEPING = (
    "gets {} from last(), but {:g} from env.rewards since its turn. In step, set "
    "self._cumulative_rewards[agent] = 0 and the rewards of this step alone, and then call "
    "self._accumulate_rewards()."
)


class Report(NamedTuple):
    """What one agent learns after a step."""

    agent: int  # its place among the possible agents
    observation: Any  # may be None unless it acts or is truncated
    reward: Any  # since its last report
    terminated: bool
    truncated: bool
    info: Any
    acts: bool  # in the next step


Moment = tuple[Sequence[Any], Any]  # the reports, and the state if it is shown


class TeamInstance(Instance):
    """`reset` and `step` give a `Moment`. `step` takes the action of each agent that acts.

    An agent that has acted has a report before it acts again: at once, or in a game on its next
    turn. The episode is over when nobody acts.
    """

    def __init__(self, env: Any, recipe: Recipe) -> None:
        super().__init__(env, recipe)
        self._names = list(env.possible_agents)
        self._places = {name: at for at, name in enumerate(self._names)}
        self._in_turns, self._tap = is_in_turns(env), RewardTap.of(env)
        self._shown: str | None = None
        self._waiting: set[Any] = set()  # for their report
        self._ended: set[Any] = set()
        self._due: dict[Any, float] = {}  # in a game, the sum of env.rewards since each one's turn

    def show_state(self, source: str | None) -> None:
        """From its `method`, or as the `observations` of the agents that are there, by place."""
        self._shown = source

    def game(self) -> Game:
        raw = weighted_sum(enumerate(self.raw_returns())) if self._tap else None
        return Game(self._steps, 1, raw, self._over)

    def raw_returns(self) -> list[float]:
        """Of each agent, beneath the config's wrappers. Empty if there are none."""
        return [self._tap.returns.get(name, 0.0) for name in self._names] if self._tap else []

    def _reset(self, levels: Mapping[str, Any]) -> Moment:
        self._prepare(levels)
        for at, name in enumerate(self._names, 1):
            seed_lazily(self.env.action_space(name), (self._seed + at) % 2**32)
        if self._tap:
            self._tap.returns.clear()
        self._steps, self._waiting, self._ended, self._due = 0, set(), set(), {}
        result = self.env.reset(seed=self._seed)
        if self._in_turns:
            moment = self._next_turn()
        elif _are_dicts(result, 2):
            moment = self._all_at_once(result[0], {}, {}, {}, result[1])
        else:
            raise EnvError("reset() must return (observations, infos), each a dict by agent")
        if self._over:
            raise EnvError("after reset(), env.agents names nobody who could act")
        return moment

    def _step(self, action: Mapping[int, Any]) -> Moment:
        actions = {self._names[at]: own for at, own in action.items()}
        self._waiting.update(actions)
        self._steps += 1
        if self._in_turns:
            self._take_turn(*actions.values())
            return self._next_turn()
        if not _are_dicts(result := self.env.step(actions), 5):
            raise EnvError(f"step() must return {', '.join(_STEP_VALUES)}, each a dict by agent")
        if "__all__" in result[2] or "__all__" in result[3]:
            raise EnvError("step() has the key __all__; flag each agent, and empty env.agents")
        return self._all_at_once(*result)

    def _all_at_once(self, observations: Any, rewards: Any, *others: Any) -> Moment:
        (terminations, truncations, infos), reports = others, []
        present = set(map(self._known, self.env.agents))
        for at, name in enumerate(self._names):
            ends = bool(terminations.get(name)), bool(truncations.get(name))
            # One that has ended may stay in env.agents by mistake, or may come back.
            lingers = name in self._ended and name not in terminations
            acts = name in present and not (any(ends) or lingers)
            if name in self._waiting:
                if name not in rewards:
                    raise self._fault(name, "has acted, but is missing from the rewards")
                if not (acts or any(ends)):
                    raise self._fault(name, "has left env.agents without a flag that says why")
            elif not (acts or np.any(rewards.get(name, 0))):
                continue
            seen, reward = observations.get(name), rewards.get(name, 0.0)
            reports.append(self._report(Report(at, seen, reward, *ends, infos.get(name), acts)))
        self._over = not any(report.acts for report in reports)
        if self._shown == "observations":
            places = self._places
            return reports, {places[n]: seen for n, seen in observations.items() if n in places}
        needed = self._shown and not all(report.terminated for report in reports)
        return reports, self.env.state() if needed else None

    def _next_turn(self) -> Moment:
        """Agents that have ended take their last, empty turn on the way."""
        env, reports, state = self.env, [], None
        if self._shown == "observations":
            state = {self._places[name]: copy.deepcopy(env.observe(name)) for name in env.agents}
        elif self._shown:
            state = copy.deepcopy(env.state())
        while env.agents:
            name = self._known(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            ends, at = (bool(terminated), bool(truncated)), self._places[name]
            due = self._due.pop(name, 0.0)
            if hasattr(env, "rewards") and abs(as_number(reward) - due) > 1e-4 * (1 + abs(due)):
                raise self._fault(name, _BOOKKEEPING.format(reward, due))
            if not any(ends):
                reports.append(self._report(Report(at, observation, reward, *ends, info, True)))
                return reports, state
            if any(report.agent == at for report in reports):
                raise self._fault(name, "stays after step(None); call self._was_dead_step(action)")
            observation, info = copy.deepcopy(observation), copy.copy(info)
            reports.append(self._report(Report(at, observation, reward, *ends, info, False)))
            self._take_turn(None)
        for name in self._waiting:
            raise self._fault(name, "has left env.agents without the turn that tells it of its end")
        self._over = True
        return reports, state

    def _take_turn(self, action: Any) -> None:
        self.env.step(action)
        for name, reward in getattr(self.env, "rewards", {}).items():
            self._due[name] = self._due.get(name, 0.0) + as_number(reward)

    def _report(self, report: Report) -> Report:
        name = self._names[report.agent]
        bootstraps = name in self._waiting and not report.terminated
        if report.observation is None and (report.acts or bootstraps):
            raise self._fault(name, "has no observation")
        self._waiting.discard(name)
        self._ended.discard(name) if report.acts else self._ended.add(name)
        return report

    def _known(self, name: Any) -> Any:
        if name not in self._places:
            raise self._fault(name, "is not among the possible_agents")
        return name

    def _fault(self, name: Any, problem: str) -> EnvError:
        return EnvError(f"at step {self._steps} of an episode, the agent {name} {problem}")


def weighted_sum(rewards: Iterable[tuple[int, float]]) -> float:
    """Of (agent, reward). It shows a change in a zero-sum game, which the plain sum would hide."""
    return sum((1 + agent) * reward for agent, reward in rewards)


def _are_dicts(result: Any, count: int) -> bool:
    is_whole = isinstance(result, (tuple, list)) and len(result) == count
    return is_whole and all(isinstance(part, Mapping) for part in result)
