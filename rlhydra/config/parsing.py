"""Converts between plain mappings, as YAML holds them, and the typed `Config`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from rlhydra.config.checks import check_combinations
from rlhydra.config.network_checks import SIDES, TORSO_OPTIONS
from rlhydra.config.schema import Agent, Buffer, Config, Env, Schedule
from rlhydra.config.signatures import Signature, arguments_schema, signature
from rlhydra.errors import ConfigError
from rlhydra.redaction import remember
from rlhydra.system.mappings import flatten, merged

T = TypeVar("T")
NORMALIZING = ("normalize_observations", "normalize_rewards")
_AUGMENTATIONS = {"none": {}, "shift": {"_target_": "rlhydra.networks.augment.Shift"}}
_COMPONENTS = {"agent": Agent, "buffer": Buffer}


def parse(values: Mapping[str, Any]) -> Config:
    """Raises `ConfigError`, naming the key, unless `values` describe a possible run."""
    remember(values)  # so that this process can mask the config's secrets in its messages
    nested = dict(values)
    for group, schema in _COMPONENTS.items():
        if isinstance(values.get(group), Mapping):
            nested[group] = _gather_arguments(values[group], schema, group)
    if isinstance(env := values.get("env"), Mapping):
        nested["env"] = read_env(env)
    if isinstance(train := values.get("train"), Mapping):
        nested["train"] = _read_schedules(train, "train", "schedules")
    if isinstance(network := values.get("network"), Mapping):
        nested["network"] = _read_network(network, "network")
    if isinstance(callbacks := values.get("callbacks"), Mapping):
        nested["callbacks"] = {
            name: read_call(keys, f"callbacks.{name}")
            for name, keys in callbacks.items()
            if keys is not None
        }
    if intrinsic := values.get("intrinsic"):
        if isinstance(intrinsic, Mapping) and not intrinsic.get("_target_"):
            raise ConfigError(
                "intrinsic._target_: needs a value for its other keys; or intrinsic=rnd"
            )
        nested["intrinsic"] = read_call(intrinsic, "intrinsic", 1)
    config = convert(nested, Config, known_keys=flatten(values))
    check_combinations(config)
    return config


def to_plain(config: Config) -> dict[str, Any]:
    values = msgspec.to_builtins(config)
    del values["origin"]
    for group in _COMPONENTS:
        values[group].update(values[group].pop("arguments"))
    return values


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
        if problem.startswith("Invalid enum value") and (choices := _choices(schema, path)):
            problem = f"Expected one of {', '.join(map(str, choices))}"
        raise ConfigError(f"{shown}: {problem[0].lower()}{problem[1:]}".replace("`", "")) from None


def _choices(schema: type, path: str) -> list[Any]:
    """The values that a key of a `Literal` type may take, given its path in msgspec's errors."""

    def inside(info: Any) -> list[Any]:
        inner = [
            getattr(info, name)
            for name in ("type", "item_type", "value_type")
            if hasattr(info, name)
        ]
        return [
            info,
            *(leaf for part in (*inner, *getattr(info, "types", ())) for leaf in inside(part)),
        ]

    found = inside(msgspec.inspect.type_info(schema))
    for name in re.sub(r"\[.*?\]", "", path).split("."):
        fields = (field for info in found for field in getattr(info, "fields", ()))
        found = [
            leaf for field in fields if field.encode_name == name for leaf in inside(field.type)
        ]
    return list(dict.fromkeys(value for info in found for value in getattr(info, "values", ())))


def _read_schedules(values: Mapping[str, Any], section: str, key: str) -> dict[str, Any]:
    """Leaves out those that are null. Here an error can still name the schedule."""
    if not isinstance(values.get(key), Mapping):
        return dict(values)
    schedules = {name: points for name, points in values[key].items() if points is not None}
    for name, points in schedules.items():
        convert(points, Schedule, f"{section}.{key}.{name}.")
    return {**values, key: schedules}


def read_env(values: Mapping[str, Any]) -> dict[str, Any]:
    env = _read_schedules(values, "env", "curriculum")
    if isinstance(env.get("info_metrics"), Mapping):  # of an info that is nested
        env["info_metrics"] = flatten(env["info_metrics"])
    if env.get("_target_") and isinstance(env.get("kwargs"), Mapping):
        # As everywhere in Hydra, keys beside a _target_ are its arguments.
        fixed = {field.encode_name for field in msgspec.structs.fields(Env)}
        beside = {name: env.pop(name) for name in values if name not in fixed}
        env["kwargs"] = merged(beside, env["kwargs"])
    for name in ("kwargs", "eval_kwargs"):  # the one count among them that is Gymnasium's own
        limit = env[name].get("max_episode_steps") if isinstance(env.get(name), Mapping) else None
        if isinstance(limit, float) and limit.is_integer():
            env[name] = env[name] | {"max_episode_steps": int(limit)}
    return env


def _read_network(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    network = dict(values)
    for part, supplied in (("encoder", ()), ("torso", TORSO_OPTIONS)):
        keys = values.get(part)
        absent = not keys or keys == {"_target_": None}
        network[part] = {} if absent else read_call(keys, f"{prefix}.{part}", 2, supplied)
    if "augment" in values:
        network["augment"] = _read_augment(values["augment"])
    for side in SIDES:
        if isinstance(values.get(side), Mapping):
            network[side] = _read_network(values[side], f"{prefix}.{side}")
    return network


def _read_augment(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        if str(value) not in _AUGMENTATIONS:
            raise ConfigError(f"network.augment={value}: is none, shift, or has a _target_")
        value = _AUGMENTATIONS[value]
    if value and not value.get("_target_"):
        shift = _AUGMENTATIONS["shift"]["_target_"]
        raise ConfigError(
            f"network.augment._target_: needs a value beside other keys; shift is {shift}"
        )
    return read_call(value, "network.augment", 2) if value else {}


def _gather_arguments(values: Mapping[str, Any], schema: type, group: str) -> dict[str, Any]:
    fixed = {field.encode_name for field in msgspec.structs.fields(schema)} - {"arguments"}
    target = values.get("_target_")
    found = signature(target, group) if isinstance(target, str) else None
    if found:  # one that cannot be read is given all keys
        fixed -= {n for n in NORMALIZING if n in found.parameters or not found.parameters}
    arguments = {name: value for name, value in values.items() if name not in fixed}
    if found:
        keys = {name: p for name, p in found.parameters.items() if p.keyword_only}
        # A key that **kwargs merely swallows would have no effect.
        strict = Signature(keys, complete=found.complete or bool(found.parameters))
        arguments = _typed(arguments, strict, group, values)
    return {name: values[name] for name in fixed & values.keys()} | {"arguments": arguments}


def read_call(
    values: Any, key: str, positional: int = 0, supplied: Iterable[str] = ()
) -> dict[str, Any]:
    """Checks a `_target_` and the keys beside it. We pass the first arguments, and `supplied`."""
    target = values.get("_target_") if isinstance(values, Mapping) else None
    if not isinstance(target, str):
        raise ConfigError(f"{key}._target_: needs a value")
    found = signature(target, key)
    first = [name for name, p in found.parameters.items() if not p.keyword_only][:positional]
    keys = {name: p for name, p in found.parameters.items() if name not in first}
    keys |= {name: keys[name]._replace(required=False) for name in supplied if name in keys}
    arguments = {name: value for name, value in values.items() if name != "_target_"}
    return {"_target_": target} | _typed(arguments, found._replace(parameters=keys), key, values)


def _typed(
    arguments: dict[str, Any], found: Signature, key: str, section: Mapping[str, Any]
) -> dict[str, Any]:
    further = (
        {} if found.complete else {n: v for n, v in arguments.items() if n not in found.parameters}
    )
    checked = {name: value for name, value in arguments.items() if name not in further}
    known = flatten(dict.fromkeys(found.parameters) | dict(section), f"{key}.")
    typed = convert(checked, arguments_schema(found.parameters), f"{key}.", known)
    return msgspec.to_builtins(typed) | further
