"""A finished run of behaviour cloning as another agent's model of the data."""

from collections.abc import Sequence

import tensorflow as tf

from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import PLAIN, Networks
from rlhydra.networks.heads import Head
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import plain_name


def load_behaviour(
    actor: Head, hidden: Sequence[int], path: str, networks: Networks | None = None
) -> None:
    key, run = f"agent.behaviour_run={path}", RunDirectory(path)
    finished = run.exists() and run.manifest().finished
    if not finished or (agent := (config := run.config()).agent).name != "bc":
        raise ConfigError(f"{key}: not a finished run of agent=bc")
    if agent.arguments["hidden"] != list(hidden):
        raise ConfigError(f"{key}: needs agent.behaviour_hidden={agent.arguments['hidden']}")
    if config.network.side("actor") != (networks or PLAIN).settings.side("actor"):
        raise ConfigError(f"{key}: its network keys differ from those of this run's actor")
    if agent.normalize_observations or (networks or PLAIN).normalizer:
        raise ConfigError(f"{key}: neither run may have agent.normalize_observations")
    if (checkpoint := Checkpoints(run.checkpoints).newest()) is None:
        raise ConfigError(f"{key}: its checkpoints are gone")
    saved = tf.train.Checkpoint(agent=tf.train.Checkpoint(actor=actor))
    try:
        with plain_name(checkpoint) as folder:
            saved.read(str(folder / "agent")).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError):
        raise ConfigError(f"{key}: was trained on other spaces") from None
