"""Changes for which Hydra has no hook. They act only where our own configs are composed.

They stay in place because a launcher of Hydra's composes again in its job, before any of our code.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from hydra._internal import config_loader_impl
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_repository import ConfigRepository, IConfigRepository
from hydra._internal.defaults_list import DefaultsList
from hydra._internal.grammar import grammar_functions
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig

from rlhydra.errors import ConfigError

Lister = Callable[..., DefaultsList]  # from any further overrides to the files that they compose
_LONGEST_SORTED_RANGE = 100_000
_INVISIBLE = {"\t": "a tab", "\xa0": "a non-breaking space"}


def mend_hydras_reader(module: str) -> None:
    """Hydra overlooks `# @package` after a byte-order mark or ---."""
    load = ConfigRepository.load_config

    def load_config(self: ConfigRepository, config_path: str) -> Any:
        if not _serves(self, module):
            return load(self, config_path)
        name = config_path.removesuffix(".yaml") + ".yaml"
        try:
            result = load(self, config_path)
        except UnicodeDecodeError:
            raise ConfigError(f"{name} is not UTF-8 text; save it in that encoding") from None
        if result and result.path.startswith("file://"):
            text = Path(result.path.removeprefix("file://"), name).read_text("utf-8-sig")
            lines = (line.removeprefix("---") for line in text.splitlines())
            result.header = ConfigSource._get_header_dict("\n".join(lines))
            if Path(name).stem in (
                getattr(entry, "path", None) for entry in result.defaults_list or ()
            ):
                raise ConfigError(f"{name} builds on a file of its own name; give it another name")
        return result

    ConfigRepository.load_config = load_config  # type: ignore[method-assign]


def choose_hydras_files(
    module: str, choose: Callable[[Lister, IConfigRepository], DefaultsList]
) -> None:
    """A defaults list can follow a group's choice, but not what that choice derives from."""
    create = config_loader_impl.create_defaults_list

    def create_defaults_list(
        repo: IConfigRepository, overrides_list: list[Any], **options: Any
    ) -> DefaultsList:
        def lister(*further: str) -> DefaultsList:
            more = OverridesParser.create().parse_overrides(list(further))
            return create(repo=repo, overrides_list=overrides_list + more, **options)

        return choose(lister, repo) if _serves(repo, module) else lister()

    config_loader_impl.create_defaults_list = create_defaults_list  # type: ignore[assignment]


def let_our_files_give_way(module: str) -> None:
    """Hydra takes the first file of a name, and looks in the application before --config-dir."""
    find = ConfigRepository._find_object_source

    def find_source(self: ConfigRepository, config_path: str, object_type: Any) -> Any:
        found = find(self, config_path, object_type)
        if found and found.path == module and "/" in config_path:  # never the primary config
            others = (source for source in self.sources if source is not found)
            return next((source for source in others if source.is_config(config_path)), found)
        return found

    ConfigRepository._find_object_source = find_source  # type: ignore[method-assign]


def mend_sorted_ranges() -> None:
    """Hydra turns a range round by its ends, so sort(range(0,10,3),reverse=true) gives 7, 4, 1.

    This acts on the whole process, so only the training command calls it.
    """
    sort = grammar_functions._sort_sweep

    def sort_sweep(sweep: Any, reverse: bool) -> Any:
        if not isinstance(sweep, RangeSweep) or (sweep.step < 0) == reverse:
            return sort(sweep, reverse)
        values: list[Any] = list(itertools.islice(sweep.range(), _LONGEST_SORTED_RANGE + 1))
        if len(values) > _LONGEST_SORTED_RANGE:
            raise ValueError(f"a sorted range may have at most {_LONGEST_SORTED_RANGE:,} values")
        values = [float(f"{v:.15g}") if isinstance(v, float) else v for v in reversed(values)]
        return ChoiceSweep(list=values, tags=sweep.tags)

    grammar_functions._sort_sweep = sort_sweep


def check_before_hydra_writes(check: Callable[[DictConfig], None]) -> None:
    """Hydra writes its files before it calls the task, and only warns of a callback's errors.

    This acts on the whole process, so only the training command calls it.
    """
    make = Callbacks.__init__

    def checked(self: Callbacks, config: DictConfig | None = None) -> None:
        if config is not None:
            check(config)
        make(self, config)

    Callbacks.__init__ = checked  # type: ignore[method-assign]


def add_config_dir(loader: Any, folder: Path) -> None:
    """What --config-dir does, which Hydra's functions lack."""
    if not folder.is_dir():
        raise ConfigError(f"--config-dir: {folder} is no folder")
    path = loader.get_search_path()
    path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    loader.repository.initialize_sources(path)


def _serves(repository: IConfigRepository, module: str) -> bool:
    return any(source.path == module for source in repository.get_sources())


def invisible_cause(error: yaml.MarkedYAMLError) -> str:
    """A sentence on a character near the error that looks like a space, if there is one."""
    marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
    if marks and (path := Path(marks[0].name)).is_file():
        lines = list(enumerate(path.read_text(encoding="utf-8").split("\n"), 1))
        for number, line in lines[max(0, marks[0].line - 1) : marks[-1].line + 1]:
            for character, name in _INVISIBLE.items():
                if character in line:
                    return f"\nLine {number} has {name}, where YAML takes only plain spaces."
    return ""
