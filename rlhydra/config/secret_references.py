"""`${oc.env:NAME}` stays in a config if it names a secret, until the user's code is given it."""

import os
import re
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import DictConfig, Node, OmegaConf
from omegaconf.errors import InterpolationResolutionError
from omegaconf.resolvers import oc

from rlhydra.config.parsing import unknown_key
from rlhydra.errors import ConfigError
from rlhydra.redaction import (
    REFERENCE,
    is_secret_key,
    is_secret_variable,
    remember,
    remember_secret,
    secrets_in,
)
from rlhydra.system.mappings import flatten

_RESOLVER = "rlhydra.env"
# Where arguments for the user's own code are.
_MAY_HOLD_REFERENCES = ("env.", "agent.", "buffer.", "network.", "callbacks.", "env_set.")
_READ_BY_US = ("env.id", "env.label", "agent.name")


def resolved(written: dict[str, Any]) -> dict[str, Any]:
    """A config with values in place of its interpolations."""
    if "oc.env:" in repr(written):
        OmegaConf.register_new_resolver(_RESOLVER, _variable, replace=True)
        written = _with_our_resolver(written)
    values = OmegaConf.to_container(OmegaConf.create(written), resolve=True, throw_on_missing=True)
    values = cast(dict[str, Any], values)
    values["env_set"] = {name: str(value) for name, value in values.get("env_set", {}).items()}
    remember(values)
    if isinstance(compute := values.get("compute"), dict) and "setup" in compute:
        compute["setup"] = _for_the_shell(compute["setup"])
    _require_known_keys(values)
    for key, secret in secrets_in(values):
        reference = REFERENCE.fullmatch(secret)
        if reference and (not key.startswith(_MAY_HOLD_REFERENCES) or key in _READ_BY_US):
            raise ConfigError(
                f"{key}: {reference[1]} is named like a secret, and this key is shown and stored. "
                f"If it is none, set redact.never=[{reference[1]}]"
            )
    return values


def secrets_notice(values: Mapping[str, Any]) -> str | None:
    """Of those that were typed, since the name alone may mislead."""
    found = secrets_in(values)
    if not (keys := dict.fromkeys(key for key, secret in found if not REFERENCE.fullmatch(secret))):
        return None
    return (
        f"Taken for a secret, and so masked and never compared: {', '.join(keys)}. It is stored in "
        "config.yaml, which only you can read; as ${oc.env:NAME} it would not be stored at all. "
        f"If it is no secret, set redact.never=[{','.join(keys)}]"
    )


def revealed(value: Any) -> Any:
    """Arguments for the user's code, with the secrets in place of their references."""
    if isinstance(value, str):
        return REFERENCE.sub(_read_variable, value)
    if isinstance(value, dict):
        return {name: revealed(item) for name, item in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


def _read_variable(reference: re.Match[str]) -> str:
    if (secret := os.environ.get(reference[1])) is None:
        raise ConfigError(
            f"The run takes a secret from the environment variable {reference[1]}, which is not "
            "set. Secrets are not stored, so set it for this command too."
        )
    remember_secret(secret)
    return secret


def _require_known_keys(values: Mapping[str, Any]) -> None:
    """A misspelt key in `redact.also` would leave its secret in the open."""
    also = values["redact"].get("also") if isinstance(values.get("redact"), Mapping) else None
    keys = [key for key, _ in secrets_in(values)] + list(flatten(values))
    for name in also if isinstance(also, list) else ():
        if "." in str(name) and not any(f"{key}.".startswith(f"{name}.") for key in keys):
            raise ConfigError(f"redact.also: {unknown_key(name, keys)}")


def _variable(name: str, *default: Any, _node_: Node, _root_: DictConfig) -> str | None:
    key = _node_._get_full_key("").replace("[", ".").replace("]", "")
    settings, is_set = _root_.get("redact") or {}, name in os.environ
    if not (is_set or default):
        raise InterpolationResolutionError(f"{key}: the environment variable {name} is not set")
    is_plain = any(word in (settings.get("never") or ()) for word in (key, name))
    if is_plain or not (is_secret_variable(name, settings) or is_secret_key(key, settings)):
        return oc.env(name, *default)
    if not is_set and default[0] and not is_secret_key(key, settings):
        raise InterpolationResolutionError(
            f"{key}: {name} is not set, and its default would be stored and shown. Set the "
            f"variable; or add {key} to redact.also, or if it is no secret to redact.never."
        )
    return f"${{oc.env:{name}}}" if is_set else oc.env(name, *default)


def _with_our_resolver(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_our_resolver(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_our_resolver(item) for item in value]
    return (
        re.sub(r"(?<!\\)\$\{\s*oc\.env:", f"${{{_RESOLVER}:", value)
        if isinstance(value, str)
        else value
    )


def _for_the_shell(lines: Any) -> Any:
    """A job inherits the variable, so its script can read it."""
    if not isinstance(lines, list):
        return lines
    return [REFERENCE.sub(r"${\1}", line) if isinstance(line, str) else line for line in lines]
