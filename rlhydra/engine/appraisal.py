"""What an agent's own networks say: their sizes, its values and its entropy. Nothing is changed."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from rlhydra.agents.base import Agent
from rlhydra.backend.direct_call import DirectCall
from rlhydra.engine.observing import at_bounds
from rlhydra.envs.actions import from_spec
from rlhydra.envs.specs import first_actions
from rlhydra.runs.metrics import Row

log = logging.getLogger(__name__)


class Appraisal:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._unfit: set[str] = set()

    def weight_norms(self) -> Row:
        if not (networks := self._networks):
            return {}
        norms = zip(networks, self._norms([])[0].tolist(), strict=True)
        return {f"weight_norm/{name}": norm for name, norm in norms if math.isfinite(norm)}

    def of(self, firsts: Any, observations: Any) -> Row:
        """`firsts` open episodes, which is where a recurrent network's memory is blank."""
        policy = self._agent.policy
        later = firsts if policy.policy_state_spec else observations
        actions = functools.cache(
            lambda: first_actions(policy, tf.nest.map_structure(tf.constant, later))
        )
        measures: dict[str, Callable[[], Any]] = {
            "value": lambda: self._agent.predicted_return(firsts),
            "entropy": lambda: _entropy(actions()),
            "actions_at_bounds": lambda: self._at_bounds(actions()),
        }
        found = {name: self._mean(name, measure) for name, measure in measures.items()}
        return {name: value for name, value in found.items() if math.isfinite(value)}

    @functools.cached_property
    def _networks(self) -> dict[str, list[tf.Variable]]:
        """A lone number, such as a temperature, is no network."""
        parts = self._agent.parts().items()
        return {name: part for name, part in parts if any(weight.shape.rank for weight in part)}

    @functools.cached_property
    def _norms(self) -> DirectCall:
        """In one call, since reading the variables one by one takes a millisecond."""

        def norms() -> tf.Tensor:
            parts = ([tf.cast(w, tf.float32) for w in part] for part in self._networks.values())
            return tf.stack(list(map(tf.linalg.global_norm, parts)))

        return DirectCall(norms, [])

    def _mean(self, name: str, measure: Callable[[], Any]) -> float:
        if name in self._unfit:
            return math.nan
        try:
            with self._agent.keeping_generators():
                values = measure()
        except Exception:  # a user's network need not answer such calls, and the run must go on
            log.info("eval/%s cannot be worked out for this agent", name, exc_info=True)
            values = None
        if values is None:
            self._unfit.add(name)
            return math.nan
        return float(np.mean(values, dtype=float))

    def _at_bounds(self, actions: Any) -> np.ndarray | None:
        return at_bounds(from_spec(self._agent.action_spec), np.asarray(actions.mode()))


def _entropy(actions: Any) -> tf.Tensor | None:
    if isinstance(actions, tfp.distributions.Deterministic):
        return None
    try:
        return actions.entropy()
    except (AttributeError, NotImplementedError):  # as for a squashed Gaussian
        return -actions.log_prob(actions.sample(seed=tf.zeros(2, tf.int32)))
