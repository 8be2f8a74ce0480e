"""Collects from environments with several agents: a segment for each agent, and one of moves."""

from collections.abc import Sequence

import numpy as np

from rlhydra.envs.columns import NEXT_OBSERVATION, Steps, by_number
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.envs.team_batch import TeamBatch
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.workers.collector import InstanceCollector
from rlhydra.workers.messages import Block
from rlhydra.workers.play import Trace


class TeamCollector(InstanceCollector):
    """In a game, what came of an action may be known only in the next block. Until then the first
    half of that step is unanswered, and the learner keeps it with the environment's state.

    An environment is rebuilt from its moves, which are the actions of all its rows. An opponent's
    follow from the episode's seed.
    """

    _envs: TeamBatch
    _unanswered: list[Steps]  # for each row

    def _block(self, trace: Trace, summaries: list[Summary]) -> Block:
        segments, envs, (before, after) = (
            agents_segments(trace, self._unanswered),
            self._envs,
            trace.halves(),
        )
        moves = []
        for env in range(len(self._streams)):
            rows = envs.rows_of(env)
            moved = after["moved"][rows.start]
            steps = {
                "action": before["action"][rows].swapaxes(0, 1)[moved],
                "first": after["opened"][rows.start, moved],
                "reward": np.zeros(moved.sum()),
                **by_number(NEXT_OBSERVATION, [leaf[None] for leaf in self._seen(env)]),
            }
            moves.append(self._placed(env, Segment(steps)))
            moves[-1].batch = to_bytes(self._unanswered[rows])
        return Block(segments, summaries, moves=moves)

    def _memories(self, row: int) -> list[np.ndarray]:
        return [memory[self._envs.rows_of(row)].copy() for memory in self._state]

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        abandoned, envs = super()._rebuild(states), self._envs
        self._unanswered = [{} for _ in range(len(envs))]
        for env, state in enumerate(states):
            if envs.running[env]:
                self._unanswered[envs.rows_of(env)] = from_bytes(
                    state.batch, list[dict[str, np.ndarray]]
                )
            else:
                envs.playing[envs.rows_of(env)] = False
        return abandoned

    def _replay(self, row: int, state: EnvState) -> bool:
        envs = self._envs
        self._begin(row, state.episodes - 1, state.began_at)
        for actions in np.concatenate(state.actions):
            if not envs.running[row]:
                return False
            envs.move(row, envs.spaces.action.to_env(actions))
        return bool(envs.running[row]) and all(
            map(np.array_equal, self._seen(row), state.observation)
        )

    def _seen(self, env: int) -> list[np.ndarray]:
        """By those of its agents that act next."""
        rows = self._envs.rows_of(env)
        return [leaf[rows][self._envs.playing[rows]] for leaf in self._envs.observation]


def agents_segments(trace: Trace, unanswered: list[Steps]) -> list[Segment]:
    """Joins each action to its answer. `unanswered` is what each row had left over, and now has."""
    before, after = trace.halves()
    acted, answered, segments = before.pop("playing"), after.pop("answered"), []
    del after["moved"], after["opened"]
    for row, earlier in enumerate(unanswered):
        actions = {name: x[row, acted[row]] for name, x in before.items()}
        if earlier:
            actions = {name: np.concatenate([earlier[name], x]) for name, x in actions.items()}
        answers = {name: x[row, answered[row]] for name, x in after.items()}
        count = len(answers["reward"])
        segments.append(Segment({name: x[:count] for name, x in actions.items()} | answers))
        is_left = len(actions["action"]) > count
        unanswered[row] = {name: x[count:] for name, x in actions.items()} if is_left else {}
    return segments
