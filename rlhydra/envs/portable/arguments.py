"""Gives a constructor the tuples that it asks for, since YAML has only lists."""

import inspect
import typing
from collections.abc import Iterator
from typing import Any


def with_tuples(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A list becomes a tuple where the parameter's annotation or its default has one."""
    converted: dict[str, Any] = {}
    for parameter in _parameters(function):
        if isinstance(value := arguments.get(parameter.name), (list, dict)):
            kind = parameter.annotation
            is_unread = isinstance(kind, str) and "tuple" in kind.lower()
            value = _as_annotated(value, kind)
            if (is_unread or isinstance(parameter.default, tuple)) and isinstance(value, list):
                value = tuple(value)
            converted.setdefault(parameter.name, value)
    return arguments | converted


def _as_annotated(value: Any, kind: Any) -> Any:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if "Union" in repr(origin):
        choices = (_as_annotated(value, part) for part in parts)
        return next((choice for choice in choices if choice != value), value)
    if isinstance(value, dict) and len(parts) == 2:
        return {key: _as_annotated(item, parts[1]) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    by_position = origin is tuple and len(parts) == len(value) and ... not in parts
    items = list(
        map(_as_annotated, value, parts if by_position else [(*parts, Any)[0]] * len(value))
    )
    return tuple(items) if origin is tuple else items


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    """For a class, also those of the bases to which its **kwargs go."""
    bases = inspect.getmro(function) if inspect.isclass(function) else ()
    for each in [base.__init__ for base in bases if "__init__" in vars(base)] or [function]:  # type: ignore[misc]
        try:
            parameters = inspect.signature(each).parameters.values()
        except (TypeError, ValueError):  # it is written in C
            return
        try:
            hints = typing.get_type_hints(each)
        except Exception:  # an annotation may name what only a type checker imports
            hints = {}
        yield from (
            one.replace(annotation=hints.get(one.name, one.annotation)) for one in parameters
        )
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return
