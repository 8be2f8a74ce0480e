"""Which files of conf/tuned/ a config gets.

tuned/AGENT_ENV applies to that agent on that task. A user's agent or env file that derives from
them inherits it, beneath whatever the file sets. It never applies to another task.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from omegaconf import OmegaConf

from rlhydra import conf

if TYPE_CHECKING:
    from rlhydra.backend.hydra_patches import DefaultsList, IConfigRepository, Lister

TASK_KEYS = ("env.id", "env._target_")


def with_fitting_tuning(lister: "Lister", repository: "IConfigRepository") -> "DefaultsList":
    listed = lister()
    choices, files = listed.overrides.known_choices, listed.defaults
    chosen_by_user = {*listed.overrides.override_choices, *listed.overrides.deletions}
    if "tuned" in chosen_by_user or "tuned" not in choices:
        return listed
    own = choices.get("agent"), choices.get("env")
    task = _task(files, repository, listed.config_overrides)
    envs = [
        env
        for at, env in _members(files, "env")
        if _task(files[: at + 1], repository) in (task, ["", ""])  # env=gym names no task
    ]
    inherited = [
        (agent, f"{agent}_{env}")
        for _, agent in _members(files, "agent")
        for env in envs
        if (agent, env) != own
        and repository.config_exists(f"tuned/{agent}_{env}")
        and not _is_foreign(repository, agent, env)
    ]
    fits = own[1] in envs and not _is_foreign(repository, *own)
    if fits and not inherited:
        return listed
    untuned = lister("tuned=none").defaults
    if not fits:
        files[:] = untuned
    for agent, name in reversed(inherited):
        after = 1 + max(at for at, member in _members(files, "agent") if member == agent)
        files[after:after] = [f for f in lister(f"tuned={name}").defaults if f not in untuned]
    return listed


def is_ours(repository: Any, path: str) -> bool:
    """Of a config file such as agent/sac. A user's of the same name takes its place."""
    found = repository.config_exists(path) and repository.load_config(path)
    return bool(found) and found.path == f"pkg://{conf.__name__}"


def _is_foreign(repository: Any, agent: str | None, env: str | None) -> bool:
    """Whether the pair's file is ours, and so not meant for a user's files of those names."""
    both = is_ours(repository, f"agent/{agent}") and is_ours(repository, f"env/{env}")
    return is_ours(repository, f"tuned/{agent}_{env}") and not both


def _members(files: Sequence[Any], group: str) -> list[tuple[int, str]]:
    """A group's choice and what it derives from, with their places."""
    paths = (file.config_path.partition("/") for file in files)
    return [(at, name) for at, (folder, _, name) in enumerate(paths) if folder == group]


def _task(files: Sequence[Any], repository: Any, overrides: Sequence[Any] = ()) -> list[str]:
    """The id, without its version, and the _target_ that these files and overrides end in."""
    env: dict[str, Any] = {}
    for file in (file for file in files if file.package in ("", "env")):
        config = repository.load_config(file.config_path).config
        values: Any = OmegaConf.to_container(config, resolve=False)
        values = values if file.package or isinstance(values, list) else values.get("env")
        env |= values if isinstance(values, dict) else {}
    for override in overrides:
        if override.key_or_group in TASK_KEYS:
            env[override.key_or_group.removeprefix("env.")] = override.value()
        elif override.key_or_group == "env" and isinstance(override.value(), dict):
            env |= override.value()
    return [re.sub(r"-v\d+$", "", str(env.get(key) or "")) for key in ("id", "_target_")]
