"""Finds the files that a run's code consists of, without importing any of them."""

import ast
import hashlib
import importlib
import io
import os
import pkgutil
import re
import sys
import sysconfig
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from rlhydra.config.signatures import syntax_tree
from rlhydra.errors import ConfigError
from rlhydra.runs.data_files import texts_in
from rlhydra.runs.input_record import DIGITS, MODELS
from rlhydra.runs.private_files import without_secrets

OWN = "rlhydra/"
UNPACKED = "rlhydra-code-"  # begins the name of the folder with a snapshot's copies
MAX_FILES, MAX_BYTES = 5000, 50_000_000
_MAX_ENTRIES = 100_000  # of a package's folders, data included
_LARGEST_SETTINGS_BYTES = 1_000_000
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".xml", ".urdf")
_NAMED_MODULE = re.compile(r"([A-Za-z_][\w.]*)(?::[\w./-]+|\.[A-Z]\w*)")  # a.b:Id or a.b.Class
_IMPORT = re.compile(rb"^[ \t]*(?:from|import) +([A-Za-z_][\w.]*)", re.MULTILINE)
_SUBFOLDER = re.compile(r"[\w-]+(/[\w-]+)*/?")
_SIGNS_OF_OUTPUT = {"run.json", "sweep.json", "pyvenv.cfg"}


class Sources:
    """The modules that configs name and all that those import, unless they are installed.

    A unit is a whole package, a lone module, or a small file of settings that one of those names.
    Each file is read once, so a command's runs all get the same version. Hashes leave out secrets,
    so that a new token is no change of code.
    """

    def __init__(self, search_path: Sequence[str]) -> None:
        importlib.invalidate_caches()
        self.search_path = list(dict.fromkeys(os.path.realpath(entry) for entry in search_path))
        self.files: dict[str, bytes] = {}  # by their path below their root
        self.roots: dict[str, str] = {}  # of each file
        self.units: dict[str, list[str]] = {}
        self.digests: dict[str, str] = {}  # of each unit
        self.models: list[str] = []  # the paths of the XML files that the code names
        self._seen: set[str] = set()
        self._bytes = 0
        package = Path(__file__).parent.parent
        self._add_unit(OWN, package.parent, list(_files_below(package, (".py", ".yaml", ".jinja"))))

    def add(self, values: Mapping[str, Any]) -> "Sources":
        """Whatever this config needs."""
        modules: list[str] = []
        for key, text in texts_in({k: v for k, v in values.items() if k != "run_dir"}):
            modules += [text] if key.endswith("_target_") else _modules_named_by(text)
        while modules:
            if (module := modules.pop()) not in self._seen:
                self._seen.add(module)
                modules += self._add_module(module)
        return self

    def syntax(self) -> dict[str, str]:
        """For each of the user's units, a digest that comments and layout do not change."""
        return {
            unit: syntax_digest({name: self.files[name] for name in names})
            for unit, names in self.units.items()
            if unit != OWN
        }

    def add_configs(self, folder: Path) -> None:
        files = list(_files_below(folder, (".yaml", ".yml"), importable=False))
        self._add_unit(f"{folder.name}/*.yaml", folder.parent, files)

    def _add_module(self, module: str) -> list[str]:
        """Returns the modules that it may import."""
        if (found := self._locate(module)) is None:
            return []
        root, path = found
        if (unit := path.relative_to(root).as_posix() + "/" * path.is_dir()) in self.units:
            return []
        self._add_unit(unit, root, list(_files_below(path, (".py",))) if path.is_dir() else [path])
        imported: list[str] = []
        for name in self.units[unit]:
            try:
                tree = syntax_tree(self.files[name], root / name)
            except (
                SyntaxError,
                ValueError,
            ):  # importing it will say so, unless env.python is newer
                imported += (found.decode() for found in _IMPORT.findall(self.files[name]))
                continue
            texts = {n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)}
            literals = sorted(text for text in texts if isinstance(text, str) and len(text) < 200)
            imported += _imports(tree, Path(name).parent.parts)
            imported += (module for text in literals for module in _modules_named_by(text))
            if re.search(rb"__file__|resources", self.files[name]):
                for file in _settings_beside(root / name, literals):
                    self._add_unit(file.relative_to(root).as_posix(), root, [file])
                    if file.suffix in MODELS and UNPACKED not in str(root):
                        self.models.append(str(file))
            else:
                models = (Path(text) for text in literals if text.endswith(MODELS))
                self.models += (str(path.absolute()) for path in models if _is_settings(path))
        return imported

    def _locate(self, module: str) -> tuple[Path, Path] | None:
        """The folder that it is imported from, and its outermost package or its file."""
        top, *rest = module.split(".")
        if not top.isidentifier() or top in (*sys.stdlib_module_names, "rlhydra", "__main__"):
            return None
        if (spec := self._spec(top)) is None:
            return None
        places = spec.submodule_search_locations or [spec.origin or ""]
        for first in (Path(place) for place in places if not is_installed(place)):
            path = first
            for part in rest:  # a folder without __init__.py may hold anything
                if path.is_dir() and not (path / "__init__.py").exists():
                    path = file if (file := path / f"{part}.py").exists() else path / part
            if (path / "__init__.py" if path.suffix != ".py" else path).is_file():
                return first.parent, path
        return None

    def _spec(self, name: str) -> ModuleSpec | None:
        # The other finders are those of editable installs.
        others = (finder for finder in sys.meta_path if "editable" in repr(finder).lower())
        specs = (finder.find_spec(name, None) for finder in others)
        spec = PathFinder.find_spec(name, self.search_path) or next(filter(None, specs), None)
        if spec and spec.origin is None:  # or its folders would be looked for on sys.path again
            finders = filter(None, map(pkgutil.get_importer, self.search_path))
            parts = filter(None, (finder.find_spec(name) for finder in finders))
            spec.submodule_search_locations = [
                folder for part in parts for folder in part.submodule_search_locations or ()
            ]
        return spec

    def _add_unit(self, unit: str, root: Path, paths: Sequence[Path]) -> None:
        if unit in self.units:
            return
        names = self.units[unit] = sorted(path.relative_to(root).as_posix() for path in paths)
        digest = hashlib.sha256()
        for name in names:
            self._bytes += (root / name).stat().st_size
            if len(self.files) >= MAX_FILES or self._bytes > MAX_BYTES:
                raise _too_large(root / unit, f"{MAX_FILES:,} files or {MAX_BYTES / 1e6:g} MB")
            self.files[name], self.roots[name] = (root / name).read_bytes(), str(root)
            if unit != OWN or name.endswith(".py"):  # a run's config holds its defaults already
                code = self.files[name] if unit == OWN else without_secrets(name, self.files[name])
                digest.update(name.encode(errors="replace") + b"\0" + code)
        self.digests[unit] = digest.hexdigest()[:DIGITS]


def syntax_digest(files: Mapping[str, bytes]) -> str:
    """Docstrings count as comments."""
    digest = hashlib.sha256()
    for name in sorted(files):
        content = without_secrets(name, files[name])
        with suppress(SyntaxError, ValueError, RecursionError, tokenize.TokenError):
            content = _syntax_of(content, Path(name)).encode() if name.endswith(".py") else content
        digest.update(name.encode(errors="replace") + b"\0" + content)
    return digest.hexdigest()[:DIGITS]


def _syntax_of(source: bytes, path: Path) -> str:
    try:
        return ast.dump(_without_docstrings(syntax_tree(source, path)))
    except SyntaxError:  # as in a module for a later env.python
        tokens = tokenize.tokenize(io.BytesIO(source).readline)
        kept = (one for one in tokens if one.type not in (tokenize.COMMENT, tokenize.NL))
        return repr([(one.type, one.string.strip()) for one in kept])


def _without_docstrings(tree: ast.Module) -> ast.Module:
    def is_text(node: ast.AST) -> bool:
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not is_text(statement)]
    return tree


def is_installed(path: str) -> bool:
    """Whether it belongs to Python or to a package that is not an editable install."""
    real = Path(os.path.realpath(path))
    library = Path(os.path.realpath(sysconfig.get_path("stdlib")))
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(real.parts)
    return in_packages or real.is_relative_to(library) or real.suffix == ".zip"


def _modules_named_by(text: str) -> list[str]:
    return [found[1]] if (found := _NAMED_MODULE.fullmatch(text)) else []


def _imports(tree: ast.AST, package: Sequence[str]) -> Iterator[str]:
    """Those inside functions too. A name that is no module leads to the one that holds it."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = [*package[: len(package) + 1 - level]] if level else []
                base += [module] if module else []
                yield from (".".join([*base, alias.name]) for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def _settings_beside(module: Path, literals: Sequence[str]) -> Iterator[Path]:
    names = [text for text in literals if text.endswith(_SETTINGS)]
    names = [name for name in names if not name.startswith("/") and ".." not in name]
    below = (module.parent / text for text in literals if names and _SUBFOLDER.fullmatch(text))
    for folder in (module.parent, *filter(Path.is_dir, below)):
        for file in filter(_is_settings, (folder / name for name in names)):
            # Models include each other.
            models = file.parent.glob(f"*{file.suffix}") if file.suffix in MODELS else [file]
            yield from filter(_is_settings, models)


def _is_settings(path: Path) -> bool:
    is_file = path.suffix in _SETTINGS and os.path.isfile(path)  # noqa: PTH113 - takes any text
    return is_file and path.stat().st_size <= _LARGEST_SETTINGS_BYTES


def _files_below(top: Path, suffixes: tuple[str, ...], importable: bool = True) -> Iterator[Path]:
    entries, visited = 0, set()
    for folder, below, files in os.walk(top, followlinks=True):
        if (entries := entries + len(below) + len(files)) > _MAX_ENTRIES:
            raise _too_large(top, f"{_MAX_ENTRIES:,} entries to look through")
        again = (real := os.path.realpath(folder)) in visited
        visited.add(real)
        if again or (folder != str(top) and _SIGNS_OF_OUTPUT.intersection(files)):
            below.clear()
            continue
        below[:] = [n for n in below if n[0] != "." and n != "__pycache__"]
        below[:] = [n for n in below if n.isidentifier() or not importable]
        paths = (Path(folder, name) for name in files if name.endswith(suffixes))
        yield from (path for path in paths if path.name[0] != "." and path.is_file())


def _too_large(path: Path, limit: str) -> ConfigError:
    return ConfigError(
        f"checkpoint.code: with {path}, the run's code has over {limit}. Move data out of that "
        "package, install it without -e, or set checkpoint.code=false"
    )
