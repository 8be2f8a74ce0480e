"""Reads a constructor's arguments from its source, because importing it would load TensorFlow."""

import ast
import functools
import importlib.machinery
import importlib.util
import sys
import threading
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rlhydra.config import types
from rlhydra.errors import ConfigError

_KNOWN_TYPES = {**vars(typing), **vars(types), "types": types, "typing": typing}
_MAX_REDIRECTS = 20  # of imports, which may lead in a circle
_PARSING = threading.Lock()  # Python 3.11's ast.parse fails now and then beside another


def syntax_tree(source: bytes, path: Path) -> ast.Module:
    with _PARSING:
        return ast.parse(source, path)


class Parameter(NamedTuple):
    annotation: Any
    required: bool
    keyword_only: bool


class Signature(NamedTuple):
    parameters: dict[str, Parameter]  # with those that **kwargs passes on to a base class
    complete: bool  # otherwise it may take more, in code that cannot be read


class _Definition(NamedTuple):
    module: str
    node: ast.ClassDef | ast.FunctionDef


@functools.cache
def signature(target: str, key: str) -> Signature:
    """Of a class or a function. `key` is where the config names it."""
    if found := _find(target):
        return _signature(found)
    module, _, name = target.rpartition(".")
    if module == "__main__" or (module in sys.modules and _source(module) is None):
        return Signature({}, complete=False)  # a notebook's
    if _source(module) is None:
        raise ConfigError(f"{key}._target_: there is no module {module!r} on Python's path")
    if not any(name in _bound_names(statement) for statement in _statements(module)):
        raise ConfigError(f"{key}._target_: {module} defines no class or function named {name!r}")
    return Signature({}, complete=False)  # made by a call, or taken from a library


def arguments_schema(parameters: dict[str, Parameter]) -> type[msgspec.Struct]:
    fields: list[Any] = [
        (name, parameter.annotation, *([] if parameter.required else [msgspec.UNSET]))
        for name, parameter in parameters.items()
    ]
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _signature(found: _Definition) -> Signature:
    if isinstance(found.node, ast.FunctionDef):
        return _merged(found.module, [found.node], method=False)
    classes = [base.node for base in _lineage(found) if isinstance(base.node, ast.ClassDef)]
    functions = [
        node for kind in classes for node in kind.body if isinstance(node, ast.FunctionDef)
    ]
    if "dataclass" in "".join(map(ast.unparse, found.node.decorator_list)):
        return Signature({}, complete=False)
    return _merged(found.module, [node for node in functions if node.name == "__init__"], True)


def _merged(module: str, chain: Sequence[ast.FunctionDef], method: bool) -> Signature:
    """`chain` are constructors in the order in which `super()` reaches them."""
    if not chain:
        return Signature({}, complete=False)
    function, arguments = chain[0], chain[0].args
    positional = [*arguments.posonlyargs, *arguments.args][method:]
    required = len(positional) - len(arguments.defaults)
    own = {a.arg: Parameter(_evaluate(a), at < required, False) for at, a in enumerate(positional)}
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        own[argument.arg] = Parameter(_evaluate(argument), default is None, True)
    if arguments.kwarg is None:
        return Signature(own, complete=True)
    nodes = list(ast.walk(function))
    uses = [node for node in nodes if getattr(node, "id", None) == arguments.kwarg.arg]
    calls = (node for node in nodes if isinstance(node, ast.Call))
    call = next(
        (c for c in calls if any(k.arg is None and k.value in uses for k in c.keywords)), None
    )
    if call and getattr(call.func, "attr", None) == "__init__":
        base = _merged(module, chain[1:], method)
    elif (
        call
        and not method
        and (callee := _find(_dotted(module, call.func)))
        and callee.node is not function
    ):
        base = _signature(callee)
    else:
        return Signature(own, complete=False)
    given = {keyword.arg for keyword in call.keywords}
    in_order = [name for name, parameter in base.parameters.items() if not parameter.keyword_only]
    given |= set(in_order[: sum(not isinstance(a, ast.Starred) for a in call.args)]) - {"networks"}
    untouched = len(uses) == 1  # or it may fill in or take out keys of its own
    inherited = {
        name: parameter._replace(required=parameter.required and untouched)
        for name, parameter in base.parameters.items()
        if name not in given and name not in own
    }
    return Signature(own | inherited, base.complete and untouched)


def _lineage(found: _Definition) -> list[_Definition]:
    """A class and those of its bases that can be read, each after all of its subclasses."""
    assert isinstance(found.node, ast.ClassDef)
    bases = (_find(_dotted(found.module, base, found.node.lineno)) for base in found.node.bases)
    kin = [
        ancestor
        for base in bases
        if base and base.node is not found.node and isinstance(base.node, ast.ClassDef)
        for ancestor in _lineage(base)
    ]
    return [found, *(kind for at, kind in enumerate(kin) if kind not in kin[at + 1 :])]


def _find(dotted: str, redirects: int = 0) -> _Definition | None:
    module, _, name = dotted.rpartition(".")
    if redirects > _MAX_REDIRECTS:
        return None
    for binding in _bindings(module, name):
        if not isinstance(binding, str):
            return _Definition(module, binding)
        if found := _find(binding, redirects + 1):
            return found
    return None


def _dotted(module: str, expression: ast.expr, line: int = sys.maxsize) -> str:
    """The full name of what an expression such as `sac.Sac` means on that line of a module."""
    head, dot, rest = ast.unparse(expression).partition(".")
    for binding in _bindings(module, head, line):
        if not isinstance(binding, str):
            break
        if dot or _find(binding):
            return binding + dot + rest
    return f"{module}.{head}{dot}{rest}"


def _bindings(module: str, name: str, line: int = sys.maxsize) -> Iterator[Any]:
    """What may have bound a name before that line, latest first: a definition or another name."""
    for node in reversed([node for node in _statements(module) if node.lineno < line]):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            yield node
        elif isinstance(node, ast.Assign) and name in _bound_names(node):
            if isinstance(node.value, ast.Name | ast.Attribute):
                yield _dotted(module, node.value, node.lineno)
        elif isinstance(node, ast.Import):
            yield from (a.name if a.asname else name for a in node.names if _alias(a) == name)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(relative, _spec(module).parent)
            for alias in node.names:
                if _alias(alias) in (name, "*"):
                    yield f"{origin}.{name if alias.name == '*' else alias.name}"


def _bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return list(map(_alias, node.names))
    return [ast.unparse(target) for target in getattr(node, "targets", ())]


def _alias(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _statements(module: str) -> list[ast.stmt]:
    path = _source(module)
    return _parsed(path, path.stat().st_mtime_ns) if path else []


@functools.cache
def _parsed(path: Path, version: int) -> list[ast.stmt]:
    def flat(body: list[ast.stmt]) -> Iterator[ast.stmt]:
        for node in body:
            if isinstance(node, ast.If | ast.Try | ast.With):
                yield from flat([*node.body, *getattr(node, "orelse", ())])
            else:
                yield node

    try:
        return list(flat(syntax_tree(path.read_bytes(), path).body))
    except SyntaxError as error:
        raise ConfigError(f"{path}, line {error.lineno}: {error.msg}") from None


def _source(module: str) -> Path | None:
    spec = _spec(module)
    return Path(spec.origin) if spec and (spec.origin or "").endswith(".py") else None


def _spec(module: str) -> Any:
    """Unlike importlib's own search, it does not import the packages on the way."""
    package, dot, name = module.rpartition(".")
    if not name.isidentifier() or module == "__main__":
        return None
    if not dot:
        return (
            getattr(sys.modules[name], "__spec__", None)
            if name in sys.modules
            else importlib.util.find_spec(name)
        )
    folders = getattr(_spec(package), "submodule_search_locations", None)
    # By its last name alone: a folder without __init__.py would look for its imported parent.
    spec = importlib.machinery.PathFinder.find_spec(name, list(folders)) if folders else None
    if spec:
        spec.submodule_search_locations = spec.submodule_search_locations and list(
            spec.submodule_search_locations
        )
        spec.name = module
    return spec


def _evaluate(argument: ast.arg) -> Any:
    if (annotation := argument.annotation) is None:
        return Any
    text = annotation.value if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    try:
        return eval(str(text), dict(_KNOWN_TYPES))
    except (NameError, AttributeError):  # a type of the module's own, which only an import has
        return Any
