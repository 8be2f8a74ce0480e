"""Several processes in one worker's place, each with a part of its environments.

Each gives the policy a batch of the worker's whole size, with its own rows where they belong. So a
row's arithmetic and noise are those of one process, and the number of parts changes no result.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlhydra.config.budget import share
from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch
from rlhydra.errors import ConfigError
from rlhydra.workers.play import Decide, Decision, State


class Part(NamedTuple):
    """A process, by its number, of a run whose workers are in `parts` parts each."""

    process: int
    parts: int = 1

    @property
    def worker(self) -> int:
        return self.process // self.parts

    def of(self, rows: range) -> range:
        """Its share of a batch."""
        own = share(len(rows), self.parts, self.process % self.parts)
        return rows[own.start : own.stop]

    def batch(self, config: Config) -> range:
        """The numbers of its worker's environments."""
        return share(config.train.num_envs, config.compute.workers, self.worker)


def all_parts(config: Config, parts: int) -> list[Part]:
    return [Part(index, parts) for index in range(config.compute.workers * parts)]


def most_parts(config: Config, cores: int) -> int:
    """As many as keep the cores busy, where instances are known to owe nothing to each other."""
    env = config.env
    trusted = env.replayable and not {"unreplayable_env", "unlike_instances"} & {*config.allow}
    if env.vector or env.own_process or not (trusted and config.collects):
        return 1
    cores -= config.train.policy_lag > 0  # then the learner works meanwhile
    return max(1, min(cores, config.train.num_envs) // config.compute.workers)


def within_batch(decide: Decide, envs: EnvBatch, own: range, batch: range) -> Decide:
    """`decide` for `envs`, which are `own` out of `batch`. Copies stand in for the others."""
    if own == batch:
        return decide
    own, batch = (range(x.start * envs.width, x.stop * envs.width) for x in (own, batch))
    whole, rows = copy.copy(envs), slice(own.start - batch.start, own.stop - batch.start)
    sources = np.clip(np.array(batch) - own.start, 0, len(own) - 1)
    whole.playing = np.ones(len(batch), bool)

    def decide_own(envs: EnvBatch, state: State) -> Decision:
        whole.steps = envs.steps.take(sources)
        whole.observation = [leaf.take(sources, 0) for leaf in envs.observation]
        action, sent, after, extras = decide(whole, [memory.take(sources, 0) for memory in state])
        after = [memory[rows] for memory in after]
        return Decision(action[rows], sent[rows], after, {n: x[rows] for n, x in extras.items()})

    return decide_own


def require_rows_apart(decide: Callable[[EnvBatch], Decision], envs: EnvBatch) -> None:
    """`decide` has the same noise in every call. Its first row must not follow from the others."""
    other = copy.copy(envs)
    other.observation = [leaf.copy() for leaf in envs.observation]
    for leaf, values in zip(envs.spaces.leaves, other.observation, strict=True):
        if not (leaf.choices or envs.spaces.is_mask(leaf)):
            values[1:] = values[1:] // 2 + 1

    def first_row(batch: EnvBatch) -> bytes:
        decision = decide(batch)
        return b"".join(x[0].tobytes() for x in (decision.action, *decision.extras.values()))

    if first_row(other) != (alone := first_row(envs)) and first_row(envs) == alone:
        raise ConfigError(
            "The policy's action in one environment depends on the observations of the others, as "
            "with a mean over the batch. So a saved policy would not act as it did in training, "
            "and the environments cannot be spread over cores. compute.cores=1 keeps them together."
        )
