"""A stored config with another environment, for judging a policy outside its training."""

from collections.abc import Sequence
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from rlhydra.config.composition import composed_values
from rlhydra.config.parsing import parse
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError


def with_env_overrides(stored: dict[str, Any], overrides: Sequence[str]) -> Config:
    """The result's `env.kwargs` are those to evaluate with, so that no override is shadowed."""
    parser, env = OverridesParser.create(), stored["env"]
    changes = {}
    for text in overrides:
        override = parser.parse_override(text)
        key = override.key_or_group
        if key.partition(".")[0] != "env" or override.is_sweep_override() or override.is_delete():
            raise ConfigError(f"{text}: only env=NAME and env.KEY=VALUE can change an evaluation")
        if key == "env":
            chosen = composed_values([text, "tuned=none"])["env"]
            env = chosen | {name: env[name] for name in ("plain_bytes", "action_masks")}
        elif (name := key.removeprefix("env.")) in env["kwargs"] and env["_target_"]:
            changes[f"env.kwargs.{name}"] = override.value()  # a key beside the _target_
            changes["env.label"] = f"{env['label'] or env['_target_']} with {text}"
        else:
            changes[key.replace("env.eval_kwargs", "env.kwargs", 1)] = override.value()
    env = env | {"kwargs": env["kwargs"] | env["eval_kwargs"], "eval_kwargs": {}}
    changed = OmegaConf.create({"env": env})
    for key, value in changes.items():
        OmegaConf.update(changed, key, value)
    return parse(stored | cast(dict[str, Any], OmegaConf.to_container(changed)))
