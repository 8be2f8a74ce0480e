"""A stored config with another environment, for judging a policy outside its training."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from rlhydra.config.composition import composed_values
from rlhydra.config.parsing import parse, read_env
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError
from rlhydra.redaction import is_secret_key, masked_override
from rlhydra.system.mappings import merged


def with_env_overrides(stored: dict[str, Any], overrides: Sequence[str]) -> Config:
    """The result's `env.kwargs` are those to evaluate with, so that no override is shadowed."""
    parser, env = OverridesParser.create(), stored["env"]
    changes: list[tuple[str, list[str], Any]] = []
    for word in overrides:
        override, text = parser.parse_override(word), masked_override(word)
        group, *path = override.key_or_group.split(".")
        is_plain = not (override.is_sweep_override() or override.is_delete())
        if is_plain and override.key_or_group == "eval.opponent":
            stored = stored | {"eval": stored["eval"] | {"opponent": override.value()}}
            continue
        if group != "env" or not is_plain:
            raise ConfigError(
                f"{text}: only env=NAME, env.KEY=VALUE and eval.opponent can change an evaluation"
            )
        if path == ["opponent"]:
            raise ConfigError(f"{text}: has no effect on an evaluation; use eval.opponent")
        if path[:1] == ["extras"]:
            raise ConfigError(f"{text}: has no effect on an evaluation; use env.info_metrics")
        if path[:1] == ["train_wrappers"]:
            raise ConfigError(f"{text}: has no effect on an evaluation; use env.eval_wrappers")
        if path:
            changes.append((text, path, override.value()))
        else:
            chosen = composed_values([text, "tuned=none"])["env"]
            env = chosen | {name: env[name] for name in ("plain_bytes", "action_masks", "opponent")}
    # As a run stores it, with the keys beside a _target_ among the kwargs.
    env = read_env(env)
    env["kwargs"] = merged(env["kwargs"], env["eval_kwargs"])
    typed = set(env["eval_kwargs"])
    for text, path, value in changes:
        if env["_target_"] and path[0] in env["kwargs"] and path[0] not in env:
            path = ["kwargs", *path]
            if not is_secret_key(".".join(["env", *path]), stored.get("redact") or {}):
                env["label"] = f"{env['label'] or env['_target_']} with {text}"
        elif path[0] == "eval_kwargs":
            path = ["kwargs", *path[1:]]
        env = _changed(env, path, value, text)
        if path[0] == "kwargs":
            if not isinstance(env["kwargs"], dict):
                raise ConfigError(f"{text}: expected a mapping")
            typed.update(path[1:2] or value)
    # These stay among the eval_kwargs too, where they come before a curriculum's levels.
    env["eval_kwargs"] = {name: env["kwargs"][name] for name in env["kwargs"] if name in typed}
    return parse(stored | {"env": env})


def _changed(tree: Any, path: Sequence[str], value: Any, text: str) -> Any:
    if not path:
        return merged(tree, value)
    key, *rest = path
    if not isinstance(tree, list):
        tree = tree if isinstance(tree, dict) else {}
        return tree | {key: _changed(tree.get(key), rest, value, text)}
    if not (key.isdigit() and (at := int(key)) < len(tree)):
        raise ConfigError(f"{text}: the list has {len(tree)} items, and none is {key}")
    return [*tree[:at], _changed(tree[at], rest, value, text), *tree[at + 1 :]]
