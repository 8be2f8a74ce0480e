"""Exports a policy, and proves that the export acts as the agent itself does."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.schema import Config
from rlhydra.envs.batch import RowByRow
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import Segment
from rlhydra.envs.portable.nests import identifiers
from rlhydra.envs.sides import policy_spaces
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.envs.team_batch import TeamBatch
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.policies.folders import (
    DESCRIPTION_FILE,
    copy_of_policy,
    describe_policy,
    spaces_of,
    weights_of,
)
from rlhydra.policies.in_onnx import require_packages
from rlhydra.policies.loading import load_policy
from rlhydra.policies.team_page import write_team_page
from rlhydra.redaction import masked_text
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import fresh_episode_seed
from rlhydra.system.files import write_json
from rlhydra.system.outputs import output_folder, require_empty
from rlhydra.workers.opponents import SELF, batch_for
from rlhydra.workers.play import Trace
from rlhydra.workers.team_collector import agents_segments

if TYPE_CHECKING:
    from rlhydra.workers.agent_actor import AgentActor

CHECKED_STEPS = 300
TOLERANCE = 1e-5  # times half an action's range, if that is more than 1


def export(run: RunDirectory, out: Path, policy: str, kind: str) -> dict[str, Any]:
    """Returns what the check found. Nothing is written unless it passes."""
    take_working_copy(run)
    config = run.config()
    if kind == "tflite" and config.agent.recurrent:
        raise ConfigError(
            "--format tflite: holds only feed-forward policies, and this has a memory"
        )
    if kind == "onnx":
        require_packages("tf2onnx", "onnxruntime")
    require_empty(out, "--out")
    with copy_of_policy(run.policy, policy) as saved:
        try:
            return _export(config, saved, out, kind, [run.manifest_file, run.policy])
        except OSError as error:
            raise ConfigError(f"--out: {error}") from None


def require_same_actions(folder: Path, spaces: Spaces, steps: Segment, what: str) -> float:
    """Shows an agent's steps to the policy in `folder`; returns the largest gap in its actions."""
    policy, gaps = load_policy(folder), []
    space = policy.spaces.action
    for at, action in enumerate(space.to_env(steps.action)):
        if steps.first[at]:
            policy.reset()
        observation = spaces.nest([leaf[at] for leaf in steps.observation])
        chosen = policy.act_on_leaves(policy.spaces.split(observation))
        gaps.append(np.abs(_numbers(chosen) - _numbers(action)))
    if not np.all(np.array(gaps) <= TOLERANCE * np.ravel(space.rounding_scale)):
        raise RlhydraError(f"{what} actions differ from the live policy's by {np.max(gaps):.3g}")
    return float(np.max(gaps))


def _numbers(action: Any) -> np.ndarray:
    import tensorflow as tf

    return np.concatenate([np.ravel(part).astype(float) for part in tf.nest.flatten(action)])


def live_steps(
    config: Config, spaces: Spaces, actor: "AgentActor", count: int = CHECKED_STEPS
) -> tuple[dict[str, Any], Segment]:
    """Real observations where they are to be had, as normalisation would clip made-up ones."""
    source = {"observations": "random"}
    if config.env.replayable and not config.env.absent:  # never move hardware for a check
        try:
            alone = replace(config, eval=replace(config.eval, opponent=SELF))
            with closing(batch_for(alone, spaces, evaluation=True)) as envs:
                return {"observations": masked_text(config.env.name)}, _steps(
                    config, envs, actor, count
                )
        except (RlhydraError, ImportError) as error:
            source["why_random"] = masked_text(str(error))
    return source, _steps(
        config,
        _RandomObservations(config, replace(spaces, extras={}), evaluation=False),
        actor,
        count,
    )


def _export(
    config: Config, saved: Path, out: Path, kind: str, sources: list[Path]
) -> dict[str, Any]:
    start_tensorflow(threads=1)
    from rlhydra.building.agent import build_agent
    from rlhydra.policies.standalone import WRITERS
    from rlhydra.workers.agent_actor import AgentActor

    spaces = spaces_of(saved)
    agent = build_agent(config, spaces)
    actor = AgentActor(agent, spaces, on_policy=False)
    actor.load(weights_of(saved))
    source, steps = live_steps(config, spaces, actor)
    description = (
        describe_policy(saved)
        | {"export": kind}
        | _interface(config, own := policy_spaces(config, spaces))
    )
    description.pop("agent_spaces", None)
    with output_folder(out, "--out", sources) as folder:
        write_json(folder / DESCRIPTION_FILE, description)
        WRITERS[kind](agent.policy, own, folder)
        if spaces.agents:
            write_team_page(folder, own)
        gap = require_same_actions(folder, spaces, steps, "The export was discarded: its")
        check = source | {"steps": len(steps), "largest_gap": gap}
        write_json(folder / DESCRIPTION_FILE, description | {"check": check})
    return check


def _interface(config: Config, spaces: Spaces) -> dict[str, Any]:
    """What its user must know: the keys behind each name, and the wrappers that are not inside."""
    places = [leaf.path for leaf in spaces.leaves], spaces.action.paths
    return {
        "inputs": dict(zip(spaces.input_names, places[0], strict=True)),
        "outputs": dict(zip(identifiers("action", places[1]), places[1], strict=True)),
        "wrappers": [keys["_target_"] for keys in config.env.wrappers_for(True).values()],
    }


def _steps(config: Config, envs: RowByRow, actor: "AgentActor", count: int) -> Segment:
    def begin(rows: Sequence[int], step: int) -> None:
        envs.begin(0, fresh_episode_seed(0, step), final_levels(config.env.curriculum))

    envs.open(1)
    trace = Trace(count)
    actor.play_greedily(envs, steps=count, trace=trace, on_idle=begin)
    if not isinstance(envs, TeamBatch):
        return trace.segments()[0]
    parts = [one.steps for one in agents_segments(trace, [{} for _ in range(envs.width)])]
    return Segment({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


class _RandomObservations(RowByRow):
    def _reset(self, row: int, seed: int, levels: Mapping[str, Any]) -> Any:
        self._rng = np.random.default_rng(seed)
        return self._observation()

    def _step(self, rows: Sequence[int], env_actions: Any) -> Iterable[tuple[Any, ...]]:
        return [(self._observation(), 0, False, False, {}) for _ in rows]

    def _observation(self) -> Any:
        return self.spaces.nest([self._random(leaf) for leaf in self.spaces.leaves])

    def _random(self, leaf: Leaf) -> np.ndarray:
        if self.spaces.is_mask(leaf):
            return np.ones(leaf.shape)
        if leaf.dtype == "float32":
            return self._rng.normal(size=leaf.shape)
        low, high = leaf.choices or leaf.bounds or (0, 255)
        return self._rng.integers(low, high, math.prod(leaf.shape), endpoint=True).reshape(
            leaf.shape
        )
