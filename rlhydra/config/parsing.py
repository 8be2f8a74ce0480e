"""Converts between plain mappings, as YAML holds them, and the typed `Config`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from rlhydra.config.checks import check_combinations
from rlhydra.config.schema import Agent, Buffer, Config, Env, Schedule
from rlhydra.config.signatures import arguments_schema
from rlhydra.errors import ConfigError

T = TypeVar("T")
_COMPONENTS = {"agent": Agent, "buffer": Buffer}


def parse(values: Mapping[str, Any]) -> Config:
    """Raises `ConfigError`, naming the key, unless `values` describe a possible run."""
    nested = dict(values)
    for group, schema in _COMPONENTS.items():
        if isinstance(values.get(group), Mapping):
            nested[group] = _gather_arguments(values[group], schema, group)
    if isinstance(env := values.get("env"), Mapping):
        nested["env"] = _read_env(env)
    config = convert(nested, Config, known_keys=flatten(values))
    check_combinations(config)
    return config


def to_plain(config: Config) -> dict[str, Any]:
    values = msgspec.to_builtins(config)
    for group in _COMPONENTS:
        values[group].update(values[group].pop("arguments"))
    return values


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of `values` under the dotted keys that a command line uses."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def unknown_key(key: str, known_keys: Iterable[str]) -> ConfigError:
    close = difflib.get_close_matches(key, set(known_keys) - {key}, n=1, cutoff=0.75)
    return ConfigError(f"{key}: no such key" + (f"; did you mean {close[0]}?" if close else ""))


def convert(
    values: Mapping[str, Any], schema: type[T], prefix: str = "", known_keys: Iterable[str] = ()
) -> T:
    try:
        return msgspec.convert(values, schema, strict=False)  # not strict, so 1e6 is a count
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        path = place.rstrip("`").lstrip(".")
        if field := re.fullmatch(
            r"Object (contains unknown|missing required) field `(.*)`", problem
        ):
            key = prefix + ".".join(filter(None, [path, field[2]]))
            if field[1] == "contains unknown":
                raise unknown_key(key, known_keys) from None
            raise ConfigError(f"{key}: needs a value") from None
        key = (prefix + path).rstrip(".")
        given = flatten(values, prefix) if path else {}
        shown = f"{key}={given[key]!r}" if key in given else key
        raise ConfigError(f"{shown}: {problem[0].lower()}{problem[1:]}".replace("`", "")) from None


def _read_env(values: Mapping[str, Any]) -> dict[str, Any]:
    env = dict(values)
    if isinstance(env.get("curriculum"), Mapping):
        for name, schedule in env["curriculum"].items():  # here an error can name the key
            convert(schedule, Schedule, f"env.curriculum.{name}.")
    if env.get("_target_") and isinstance(env.get("kwargs"), Mapping):
        # As everywhere in Hydra, keys beside a _target_ are its arguments.
        fixed = {field.encode_name for field in msgspec.structs.fields(Env)}
        beside = {name: env.pop(name) for name in values if name not in fixed}
        env["kwargs"] = beside | env["kwargs"]
    for name in ("kwargs", "eval_kwargs"):  # the one count among them that is Gymnasium's own
        limit = env[name].get("max_episode_steps") if isinstance(env.get(name), Mapping) else None
        if isinstance(limit, float) and limit.is_integer():
            env[name] = env[name] | {"max_episode_steps": int(limit)}
    return env


def _gather_arguments(values: Mapping[str, Any], schema: type, group: str) -> dict[str, Any]:
    fixed = {field.encode_name for field in msgspec.structs.fields(schema)} - {"arguments"}
    arguments = {name: value for name, value in values.items() if name not in fixed}
    if isinstance(target := values.get("_target_"), str):
        prefix = f"{group}."
        typed = convert(arguments, arguments_schema(target, group), prefix, flatten(values, prefix))
        arguments = msgspec.to_builtins(typed)
    return {name: values[name] for name in fixed & values.keys()} | {"arguments": arguments}
