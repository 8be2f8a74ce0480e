"""Tells which values are secrets, and keeps them out of everything that is shown or compared.

A secret is known by the name of its key or variable. One that comes from the environment stays a
reference, `${oc.env:NAME}`, until the user's code is given it. A process remembers the secrets of
each config that it reads, so that it can also mask them in free text, such as a traceback.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

MASK = "***"
_MISSING = "???"  # Hydra asks for such a value
REFERENCE = re.compile(r"\$\{oc\.env:\s*([\w.-]+)\s*\}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"(token|secrets?|password|passwd|passphrase|credentials?|\b(auth|authorization|bearer)"
    r"|(api|access|secret|private|licen[cs]e|auth|client|app|signing|subscription) ?key)$"
)
_SECRET_VARIABLE = re.compile(r" (key|pass|pat)$")  # as config keys, these mostly mean other things
_OF_A_LANGUAGE = re.compile(r"\b(pad|eos|bos|unk|sep|cls|mask|start|end|stop|next|last) token$")
_INSIDE_TEXT = re.compile(
    r"://[^/\s:@]*:(?P<password>[^/\s]+)@"
    r"|(?<![\w.-])(?P<name>--[\w-]+(?= )|[\w.-]+(?==))[= ]"
    r"""(?=(?P<value>"[^"]*"|'[^']*'|[^\s&;,"']+))"""
)
_NOTHING = ("none", "null", "false", "true")
_SHORTEST, _UNMISTAKABLE = 3, 8  # characters; between these, only a whole word is masked in text
_known: dict[str, str] = {}  # each spelling of a secret, and a pattern for it


def is_secret_name(name: str, variable: bool = False) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    if _OF_A_LANGUAGE.search(words):
        return False
    return bool(_SECRET.search(words) or (variable and _SECRET_VARIABLE.search(words)))


def is_secret_key(key: str, settings: Mapping[str, Any]) -> bool:
    """For a dotted key, given the config's `redact`. All keys below a secret one are secret."""

    def is_listed(names: Any) -> bool:
        return any(f"{key}.".startswith(f"{name}.") for name in names or ())

    if is_listed(settings.get("never")) or key.rpartition(".")[2] == "_target_":
        return False
    return is_listed(settings.get("also")) or any(map(_is_secret_part, key.split(".")))


def is_secret_variable(name: str, settings: Mapping[str, Any]) -> bool:
    if name in (settings.get("never") or ()):
        return False
    return name in (settings.get("also") or ()) or is_secret_name(name, variable=True)


def masked(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config as plain values, with the mask in place of each secret and each reference to one."""
    return _replaced(values, lambda key, secret: MASK)


def shareable(values: Mapping[str, Any]) -> dict[str, Any]:
    """For a config file that we hand out: references stay, and Hydra will ask for the rest."""
    return _replaced(
        values, lambda key, secret: secret if REFERENCE.fullmatch(secret) else _MISSING
    )


def secrets_in(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The dotted key and the text of each secret or reference."""
    found: list[tuple[str, str]] = []

    def note(key: str, secret: str) -> str:
        found.append((key, secret))
        return secret

    _replaced(values, note)
    return found


def remember(values: Mapping[str, Any]) -> None:
    for _, secret in secrets_in(values):
        reference = REFERENCE.fullmatch(secret)
        remember_secret(os.environ.get(reference[1], "") if reference else secret)


def remember_secret(secret: str) -> None:
    lines = [line for line in secret.splitlines() if len(line) >= _UNMISTAKABLE]
    escaped = [repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, "", errors="replace")]
    for spelling in (secret, *lines, *escaped) if len(secret.strip("*?")) >= _SHORTEST else ():
        _known[spelling] = _pattern(spelling)


def masked_text(text: str) -> str:
    """Without the secrets that this process remembers."""
    for spelling in sorted(_known, key=len, reverse=True):
        if spelling in text:
            text = re.sub(_known[spelling], MASK, text)
    return text


def masked_override(text: str, settings: Mapping[str, Any] | None = None) -> str:
    """A word of a command line, also one that could not be parsed. `settings` are its `redact`."""
    key, _, value = text.partition("=")
    is_small_number = re.fullmatch(r"[\d.,]{,5}|null|true|false", value)
    if not is_small_number and is_secret_key(key.lstrip("+~"), settings or {}):
        return f"{key}={MASK}"
    return masked_text(text)


def holds_secret(content: bytes) -> bool:
    """It looks for each one's longest run of letters and digits, which no format escapes."""
    runs = (max(re.split(r"[^A-Za-z0-9]+", spelling), key=len) for spelling in list(_known))
    return any(run.encode() in content for run in runs)


def holds_long_secret(content: bytes) -> bool:
    """One that would not be there by chance."""
    long = (spelling for spelling in list(_known) if len(spelling) >= _UNMISTAKABLE)
    return any(spelling.encode(errors="replace") in content for spelling in long)


def forget_secrets() -> None:
    _known.clear()


def _is_secret_part(name: str) -> bool:
    return is_secret_name(name, variable=name.isupper())


def _replaced(values: Mapping[str, Any], replace: Callable[[str, str], str]) -> dict[str, Any]:
    settings = values["redact"] if isinstance(values.get("redact"), Mapping) else {}
    typed: set[str] = set()

    def by_name(key: str, value: Any, before: Any) -> Any:
        is_argument = isinstance(before, str) and before[:2] == "--" and is_secret_name(before)
        if is_argument or is_secret_key(key, settings):
            parts = [found[0] for found in REFERENCE.finditer(str(value))]
            typed.update([] if parts else [str(value)])
            replaced = [replace(key, secret) for secret in parts or [str(value)]]
            return value if replaced == parts else replaced[0]
        if not isinstance(value, str):
            return value
        if key not in (settings.get("never") or ()):
            for start, end in reversed(list(_secrets_inside(value, settings))):
                if (new := replace(key, value[start:end])) == _MISSING:
                    return _MISSING
                value = value[:start] + new + value[end:]
        return REFERENCE.sub(lambda found: replace(key, found[0]), value)

    def copies(key: str, value: Any, before: Any) -> Any:
        """As an interpolation makes them. A short secret may also be one of our own words."""
        least = _SHORTEST if "kwargs." in key else _UNMISTAKABLE
        for secret in sorted(typed, key=len, reverse=True) if isinstance(value, str) else ():
            if (
                len(secret) >= least
                and "_target_" not in key
                and re.search(_pattern(secret), value)
            ):
                if (new := replace(key, secret)) == _MISSING:
                    return _MISSING
                value = new.join(re.split(_pattern(secret), value))
        return value

    named = _visited(values, by_name)
    return _visited(named, copies) if typed else named


def _visited(values: Mapping[str, Any], change: Callable[[str, Any, Any], Any]) -> dict[str, Any]:
    """`change` gets each value that could be a secret, with its key and the item before it."""

    def visit(key: str, value: Any, before: Any = None) -> Any:
        if isinstance(value, Mapping):
            return {name: visit(f"{key}.{name}", item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(visit(key, *pair) for pair in zip(value, [None, *value]))
        is_text = isinstance(value, str) and value and value.lower() not in _NOTHING
        return (
            change(key, value, before)
            if is_text or (type(value) is int and value >= 100_000)
            else value
        )

    return {
        name: value if name in ("redact", "run_dir") else visit(str(name), value)
        for name, value in values.items()
    }


def _pattern(secret: str) -> str:
    is_short = len(secret) < _UNMISTAKABLE
    return rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])" if is_short else re.escape(secret)


def _secrets_inside(text: str, settings: Mapping[str, Any]) -> Iterator[tuple[int, int]]:
    """Where a URL has a password, or NAME=VALUE stands, as in a query or a line for the shell."""
    reached = 0
    for found in _INSIDE_TEXT.finditer(text) if "=" in text or "@" in text or "--" in text else ():
        name, part = found["name"], "value" if found["name"] else "password"
        if name and not (
            is_secret_variable(name, settings) if name.isupper() else is_secret_name(name)
        ):
            continue
        start, end = found.span(part)
        if text[start] in "'\"":
            start, end = start + 1, end - 1
        if reached <= start < end and text[start] not in "$`-":
            yield start, (reached := end)
