"""The learner's side of an evaluation: episodes shared among the workers, and their scores."""

from statistics import fmean, pstdev

from rlhydra.config.budget import share
from rlhydra.config.schema import Config
from rlhydra.engine.coordinator import Coordinator
from rlhydra.engine.state import LearnerState
from rlhydra.envs.episodes import without_equal_raw_returns
from rlhydra.runs.metrics import Row
from rlhydra.workers.messages import Evaluate, Scores


def evaluate(
    config: Config,
    state: LearnerState,
    coordinator: Coordinator,
    policy: str,
    references: tuple[float, float] | None,
) -> Row:
    """Means over the episodes, with the newest weights."""
    workers = config.compute.workers
    parts = {w: list(share(config.eval.episodes, workers, w)) for w in range(workers)}
    weights = state.weights[-1]
    coordinator.order(
        {w: Evaluate(p, state.env_steps, weights, policy) for w, p in parts.items() if p}
    )
    answers: list[Scores] = coordinator.gather()
    summaries = [summary for answer in answers for summary in answer.summaries]
    summaries = without_equal_raw_returns(summaries, config.env.info_metrics)
    scores = {
        name: fmean(summary[name] for summary in summaries)
        for name in summaries[0]
        if all(name in summary for summary in summaries)
    }
    scores["return_std"] = pstdev(summary["return"] for summary in summaries)
    if references:
        low, high = references
        scores["normalized_return"] = 100 * (scores["return"] - low) / (high - low)
    return scores
