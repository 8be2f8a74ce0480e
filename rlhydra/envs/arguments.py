"""Gives a constructor the tuples that it asks for, since YAML has only lists."""

import inspect
from collections.abc import Iterator
from typing import Any

import msgspec


def with_tuples(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A list becomes a tuple where the parameter's annotation or its default has one."""
    converted: dict[str, Any] = {}
    for parameter in _parameters(function):
        if isinstance(value := arguments.get(parameter.name), list | dict):
            converted.setdefault(parameter.name, _converted(value, parameter))
    return arguments | converted


def _converted(value: Any, parameter: inspect.Parameter) -> Any:
    annotated = "tuple" in str(parameter.annotation).lower()
    if annotated:
        try:
            return msgspec.convert(value, parameter.annotation)  # also tuples within lists
        except (msgspec.ValidationError, NameError, TypeError):
            pass  # an annotation that it cannot read, or that the constructor does not keep to
    wanted = annotated or isinstance(parameter.default, tuple)
    return tuple(value) if wanted and isinstance(value, list) else value


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    """For a class, also those of the bases to which its **kwargs go."""
    bases = inspect.getmro(function) if inspect.isclass(function) else ()
    for each in [base.__init__ for base in bases if "__init__" in vars(base)] or [function]:  # type: ignore[misc]
        parameters = _signature(each).parameters.values()
        yield from parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return


def _signature(function: Any) -> inspect.Signature:
    for evaluated in (True, False):  # an annotation may name what only a type checker imports
        try:
            return inspect.signature(function, eval_str=evaluated)
        except Exception:
            continue
    return inspect.Signature()
