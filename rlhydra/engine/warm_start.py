"""`init`: a new run's first weights, statistics and replay, from another run."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from rlhydra.agents.base import Agent
from rlhydra.buffers.base import Buffer
from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config, Risk
from rlhydra.engine.checkpointing import RunWriter
from rlhydra.engine.normalization import STEPS_OF_A_DATASET, Moments, Normalization, Statistics
from rlhydra.engine.source_run import SourceRun, stored_episodes
from rlhydra.envs.actions import ActionSpace, Continuous
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.networks.heads import Head
from rlhydra.networks.structure import Structure, variables_of
from rlhydra.networks.transfer import Transfer
from rlhydra.runs.input_record import Source

_OF_RETURNS = {"critic", "value"}  # the parts whose outputs are in the rewards' units
_OF_THE_TASK = ("id", "target", "kwargs", "wrappers", "train_wrappers", "action_repeat")
log = logging.getLogger(__name__)


class WarmStart:
    """Make it while the agent is as it was built."""

    def __init__(
        self, config: Config, spaces: Spaces, agent: Agent, normalization: Normalization
    ) -> None:
        self._normalization = normalization
        self._config, self._spaces, self._agent = config, spaces, agent
        self._structure = Structure(agent)

    def carry_out(self, writer: RunWriter, buffer: Buffer) -> None:
        init = self._config.init
        source = SourceRun(str(init.run), str(init.policy))
        self._require_spaces_that_fit(source)
        names, transfer = self._chosen(source), Transfer()
        for name in names:
            self._take(name, source, transfer)
        takes_values = bool(_OF_RETURNS & set(names))
        other_units = self._other_units(source, writer) if takes_values else None
        risks = self._risks(source, names, transfer, other_units)
        for text in [refuse_unless_allowed(self._config, *risk) for risk in risks]:
            writer.warn(text)
        transfer.carry_out()
        self._structure.renew_targets()
        for text in dict.fromkeys(transfer.notices):
            log.warning(text)
        self._take_statistics(source, transfer, takes_values and not other_units)
        steps = self._take_replay(source, writer, buffer) if init.replay else 0
        taken = [*names, *([f"{steps:,} steps of replay"] if steps else [])]
        log.warning(
            "Took %s from %s at step %s", ", ".join(taken), init.run, f"{source.progress:,}"
        )
        acting = set(map(id, self._agent.policy.variables()))
        parts = (self._structure.parts.get(name, ()) for name in names)
        if any(id(v) in acting for part in parts for h in part for v in _own_variables(h)):
            writer.state.acts_in_warmup = True
            if float(getattr(self._agent.collect_policy, "epsilon", 0)) == 1:
                log.warning("With agent.epsilon_start=1, the first actions are random all the same")
        path, policy = str(source.run.path), str(init.policy)
        writer.note_source(Source(path, policy, source.progress, source.sha256, names, steps))

    def _require_spaces_that_fit(self, source: SourceRun) -> None:
        theirs, ours = source.spaces, self._spaces
        shapes = [{leaf.name: leaf.shape for leaf in s.leaves} for s in (theirs, ours)]
        if shapes[0] != shapes[1]:
            raise ConfigError(
                f"init.run: its observations have the shapes {shapes[0]}, "
                f"and this run's {shapes[1]}"
                + ". With several agents, both or neither must have the state in "
                "network.critic.observes" * bool(ours.agents)
            )
        if self._config.init.replay:
            agents = source.agent, self._agent
            states = [tf.nest.flatten(agent.collect_policy.policy_state_spec) for agent in agents]
            if lacking := [k for k in ours.extras if ours.extras[k] != theirs.extras.get(k)]:
                raise ConfigError(
                    f"init.replay: its steps have no such {lacking[0]} as env.extras gives"
                )
            if replace(theirs, extras=ours.extras) != ours or (
                states[1] and states[0] != states[1]
            ):
                raise ConfigError(
                    "init.replay: its steps have other spaces or memories than this run's"
                )

    def _risks(
        self, source: SourceRun, names: list[str], transfer: Transfer, other_units: str | None
    ) -> Iterator[tuple[Risk, str, str]]:
        """What would mean something else here than it did there: a name, a problem and a cure."""
        init, theirs, ours = self._config.init, source.spaces.action, self._spaces.action
        if set(names) - {"encoder"} and not _same_actions(theirs, ours):
            yield (
                "init_actions",
                f"The actions of init.run are {theirs}, and this run's {ours}, so its networks' "
                "actions mean something else here.",
                "Make the action spaces agree, or take only init.parts=[encoder].",
            )
        if transfer.other_actions:
            yield (
                "init_actions",
                transfer.other_actions,
                "Give the run of PPO agent.squash_mean=true, or leave the actor out of init.parts.",
            )
        if other_units:
            yield (
                "init_rewards",
                f"The critics of init.run learned from rewards in other units: {other_units}.",
                "Make these agree, or leave the critics out of init.parts.",
            )
        if init.replay and (keys := _other_task(source.config, self._config)):
            yield (
                "init_rewards",
                f"The replay of init.run has the rewards and steps of another task: {keys[0]} "
                "differs.",
                "Set init.replay=false.",
            )
        is_fixed = str(init.policy).lstrip("-").isdigit() and not init.replay
        if not (source.manifest.finished or is_fixed):
            yield (
                "init_unfinished",
                f"init.run is {source.manifest.status}, not finished, so the same command may "
                "begin from other weights later.",
                "Finish it, or name one of its policy snapshots in init.policy.",
            )

    def _other_units(self, source: SourceRun, writer: RunWriter) -> str | None:
        """How the rewards that the two agents learn from differ, if they do."""
        scale = source.manifest.reward_scale
        theirs = _units(source.config, source.statistics, scale)
        ours = _units(self._config, self._normalization.statistics, writer.rewards.scale)
        differences = [
            f"{key} was {theirs[key]} and is {ours[key]}"
            for key in ours
            if key in theirs and theirs[key] != ours[key]
        ]
        if not differences and theirs["agent.normalize_rewards"] and not source.is_whole:
            return "only init.policy=latest has the statistics of agent.normalize_rewards"
        return "; ".join(differences) or None

    def _chosen(self, source: SourceRun) -> list[str]:
        theirs, ours, asked = source.parts, self._structure.parts, self._config.init.parts
        common = [name for name in ours if name in theirs]
        has = f"init.run has {', '.join(theirs)}" + ("" if source.is_whole else " in that policy")
        has += f", and this agent {', '.join(ours)}"
        if odd := [name for name in asked or () if name not in (*common, "encoder")]:
            raise ConfigError(f"init.parts: {odd[0]} is not a part of both. {has}")
        if asked is None and not common:
            raise ConfigError(f"init.parts: no part is in both. {has}; perhaps take [encoder]")
        if asked is None and theirs.keys() != ours.keys():
            log.warning("%s. Only what both have is taken.", has)
        return common if asked is None else list(dict.fromkeys(asked))

    def _take(self, name: str, source: SourceRun, transfer: Transfer) -> None:
        if name == "encoder" and name not in self._structure.parts:
            self._take_encoders(source, transfer)
            return
        theirs, ours = source.parts[name], self._structure.parts[name]
        if len(theirs) != len(ours):
            shapes = [[tuple(v.shape) for v in variables_of(part[0])] for part in (theirs, ours)]
            raise ConfigError(
                f"init.run: its {name} is {len(theirs)} of {shapes[0]}, and this run's "
                f"{len(ours)} of {shapes[1]}. Leave it out with init.parts"
            )
        for pair in zip(theirs, ours, strict=True):
            transfer.part(name, *pair)

    def _take_encoders(self, source: SourceRun, transfer: Transfer) -> None:
        """Each network gets its namesake's, or else the first one's."""
        theirs, ours = _heads(source.parts), _heads(self._structure.parts)
        if not (theirs and ours):
            raise ConfigError("init.parts: only the networks of rlhydra.networks have an encoder")
        first = next(iter(theirs.values()))
        for place, network in ours.items():
            shared = self._config.network.share_encoder
            transfer.encoder("encoder", first if shared else theirs.get(place, first), network)

    def _take_statistics(self, source: SourceRun, transfer: Transfer, of_returns: bool) -> None:
        """So that running statistics go on from where the networks expect them."""
        ours, theirs = self._normalization.statistics, source.statistics
        if ours.observations and transfer.normalizers:
            count = max(1, source.progress) if source.config.collects else STEPS_OF_A_DATASET
            mean, factor = transfer.normalizers[0].get_weights()
            ours.observations = Moments.behind(mean, factor, count)
        if of_returns and ours.returns and theirs.returns:
            ours.returns, ours.largest_return = theirs.returns, theirs.largest_return
        self._normalization.go_on_from(ours)

    def _take_replay(self, source: SourceRun, writer: RunWriter, buffer: Buffer) -> int:
        assert source.checkpoint is not None
        most = max(1, self._config.train.steps_per_iteration // self._config.env.action_repeat)
        steps = 0
        for episode in stored_episodes(source.run, source.spaces, source.checkpoint, "init.replay"):
            columns = episode.with_reward(writer.rewards.apply(episode.reward)).steps
            for at in range(0, len(episode), most):  # a buffer expects no more at once
                buffer.add([Segment({name: x[at : at + most] for name, x in columns.items()})])
            steps += len(episode)
        return steps


def _same_actions(theirs: ActionSpace, ours: ActionSpace) -> bool:
    """Whatever the width of their floats."""
    if isinstance(theirs, Continuous) and isinstance(ours, Continuous):
        return theirs.shape == ours.shape and np.allclose(theirs.bounds, ours.bounds, 1e-6, 0)
    return theirs == ours


def _units(config: Config, statistics: Statistics, scale: float) -> dict[str, Any]:
    """The keys that decide what a critic's output stands for."""
    arguments = config.agent.arguments
    return {
        "train.reward_scale": scale,
        "train.reward_shift": config.train.reward_shift,
        "intrinsic._target_": config.intrinsic.get("_target_"),
        "intrinsic.weight": config.intrinsic.get("weight"),
        "agent.reward_scale": arguments.get("reward_scale", 1.0),
        "agent.normalize_rewards": statistics.returns is not None,
        **{f"agent.{k}": v for k, v in arguments.items() if k in ("fit_returns", "value_bound")},
    }


def _other_task(theirs: Config, ours: Config) -> list[str]:
    keys = (key for key in _OF_THE_TASK if getattr(theirs.env, key) != getattr(ours.env, key))
    return ["env._target_" if key == "target" else f"env.{key}" for key in keys]


def _own_variables(holder: Any) -> list[tf.Variable]:
    """Not an encoder's, which a critic may share with the actor."""
    return variables_of(holder.sections()["torso"] if isinstance(holder, Head) else holder)


def _heads(parts: dict[str, list[Any]]) -> dict[tuple[str, int], Head]:
    return {
        (name, at): holder
        for name, part in parts.items()
        for at, holder in enumerate(part)
        if isinstance(holder, Head)
    }
