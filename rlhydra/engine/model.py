"""What the training loop needs of the thing that learns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from rlhydra.agents import MAIN
from rlhydra.config.schema import Config
from rlhydra.envs.episodes import Segment, Summary
from rlhydra.runs.metrics import Row

if TYPE_CHECKING:
    from rlhydra.engine.checkpointing import RunWriter
    from rlhydra.engine.inputs import Inputs

Sums = dict[str, tuple[float, float]]  # the sum and the count of each measure


class RunningMeans(msgspec.Struct):
    """Ratios that build up between two rows of metrics: means, speeds and shares alike."""

    sums: dict[str, tuple[float, float]] = {}

    def add(self, name: str, amount: float, per: float = 1.0) -> None:
        total, base = self.sums.get(name, (0.0, 0.0))
        self.sums[name] = (total + amount, base + per)

    def take(self) -> dict[str, float]:
        ratios = {name: total / base for name, (total, base) in sorted(self.sums.items()) if base}
        self.sums = {}
        return ratios


class Model(ABC):
    """An agent with its buffer and its compiled updates. The loop knows no more of them than this.

    A run that resumes calls `restore`, and any other `begin`. Then each iteration is

        add(segments, episodes)              unless the run is offline
        pretrain(count, rng)                 until `pretraining_updates` have been made; or else
        train(due, rng)                      once `has_data`
        end_iteration(progress, budget)
        weights()                            for the next order

    Between iterations it may be saved. `AgentModel` is the one for TensorFlow agents.
    """

    agent: Any  # what callbacks are shown
    compiler: str  # what `train.compiler` came to
    kernels: str
    device: str
    policy_names: Sequence[str] = (MAIN,)  # of the greedy policies, which are evaluated
    notices: Sequence[str] = ()
    warnings: Sequence[str] = ()  # of what weakens the result
    updates = 0  # of the run so far, which the loop keeps up to date

    @property
    def pretraining_updates(self) -> int:
        return 0

    @property
    @abstractmethod
    def has_data(self) -> bool: ...

    @abstractmethod
    def begin(self, writer: "RunWriter") -> None:
        """Before a run's first step."""

    @abstractmethod
    def follow_schedules(self, progress: int) -> None: ...

    @abstractmethod
    def set_progress(self, progress: int, budget: int) -> None:
        """When the budget is new. Otherwise `end_iteration` tells it."""

    @abstractmethod
    def add(self, segments: Sequence[Segment], episodes: Sequence[Summary] = ()) -> Sums:
        """One from every stream, with the rewards to learn from; and the episodes that ended."""

    @abstractmethod
    def train(self, due: int, rng: np.random.Generator) -> tuple[int, Sums]:
        """Returns how many updates it made. A rollout settles that itself.

        A `DivergedError` may have the number of its `update` among these.
        """

    def pretrain(self, count: int, rng: np.random.Generator) -> Sums:
        raise NotImplementedError

    def validate(self, count: int, rng: np.random.Generator) -> Sums:
        """On that many batches of held-out data, if there is any."""
        return {}

    @property
    def gamma(self) -> float | None:
        """The discount that its values have now, if it has one."""
        return None

    def appraise(self, episodes: Sequence[Sequence[np.ndarray]]) -> Row:
        """Its `value` of the episodes' first observations, and its `entropy` on all of them.

        Each episode has an array of some observations for each leaf. Without any, it takes some
        of its dataset's.
        """
        return {}

    def weight_norms(self) -> Row:
        return {}

    @abstractmethod
    def end_iteration(self, progress: int, budget: int) -> None: ...

    @abstractmethod
    def weights(self) -> list[np.ndarray]:
        """Copies of those that actors need."""

    @abstractmethod
    def weights_sha256(self) -> str: ...

    def fresh_agent(self, rng: np.random.Generator) -> Any:
        """Another like `agent`, with newly drawn weights."""
        raise NotImplementedError

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Raises `DivergedError` rather than save weights that are not finite."""

    def saved_in(self, folder: Path) -> None:  # noqa: B027 - for those that save only changes
        """Says where the last save has come to lie."""

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    @abstractmethod
    def save_policy(self, path: Path, facts: dict[str, Any], weights: list[np.ndarray]) -> None: ...

    def reopen(self, config: Config, inputs: "Inputs") -> None:
        """After `close`, for a config that differs only in its schedules. `restore` follows."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 - for those that hold more than memory
        pass
