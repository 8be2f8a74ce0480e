"""Reads a constructor's keywords from its source, because importing it would load TensorFlow."""

import ast
import functools
import importlib.util
import typing
from pathlib import Path
from typing import Any

import msgspec

from rlhydra.config import types
from rlhydra.errors import ConfigError

_KNOWN_TYPES = {**vars(typing), **vars(types)}


@functools.cache
def arguments_schema(target: str, group: str) -> type[msgspec.Struct]:
    """A schema of the keyword-only arguments of `target`, a class or a function."""
    arguments = _find_function(target, group).args
    fields: list[Any] = [
        (argument.arg, _evaluate(argument.annotation), *([msgspec.UNSET] if default else []))
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    ]
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _find_function(target: str, group: str) -> ast.FunctionDef:
    module, _, name = target.rpartition(".")
    try:
        spec = importlib.util.find_spec(module) if module else None
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:
        raise ConfigError(f"{group}._target_: there is no module {module!r} on Python's path")
    found = _definition(ast.parse(Path(spec.origin).read_bytes(), spec.origin), name)
    if isinstance(found, ast.ClassDef):
        found = _definition(found, "__init__")
    if not isinstance(found, ast.FunctionDef):
        raise ConfigError(
            f"{group}._target_: {module} defines no function, or class with an __init__, "
            f"named {name!r}"
        )
    return found


def _definition(scope: ast.Module | ast.ClassDef, name: str) -> ast.stmt | None:
    return next((node for node in scope.body if getattr(node, "name", None) == name), None)


def _evaluate(annotation: ast.expr | None) -> Any:
    if annotation is None:
        return Any
    try:
        return eval(ast.unparse(annotation), dict(_KNOWN_TYPES))
    except NameError:  # a type of the module's own, which only an import could supply
        return Any
