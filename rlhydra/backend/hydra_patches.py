"""Users' YAML files as editors save them."""

from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_repository import ConfigRepository
from hydra.plugins.config_source import ConfigSource

from rlhydra.errors import ConfigError

_INVISIBLE = {"\t": "a tab", "\xa0": "a non-breaking space"}


def mend_hydras_reader() -> None:
    """Hydra overlooks `# @package` after a byte-order mark or ---, and has no hook for that."""
    read_header, load = ConfigSource._get_header_dict, ConfigRepository.load_config

    def header(config_text: str) -> Any:
        lines = config_text.removeprefix("\ufeff").splitlines()
        return read_header("\n".join(line.removeprefix("---") for line in lines))

    def load_config(self: ConfigRepository, config_path: str) -> Any:
        try:
            return load(self, config_path)
        except UnicodeDecodeError:
            name = config_path.removesuffix(".yaml")
            raise ConfigError(f"{name}.yaml is not UTF-8 text; save it in that encoding") from None

    ConfigSource._get_header_dict = staticmethod(header)  # type: ignore[method-assign]
    ConfigRepository.load_config = load_config  # type: ignore[method-assign]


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
