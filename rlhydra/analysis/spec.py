"""figure.yaml: all that a report is made from, so that it can be made again."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from matplotlib.colors import is_color_like
from msgspec import Meta, field

from rlhydra.analysis.drawing import WIDTH
from rlhydra.analysis.results import RETURN
from rlhydra.config.parsing import convert
from rlhydra.config.schema import Section
from rlhydra.config.types import Finite, Text
from rlhydra.errors import ConfigError
from rlhydra.runs.scores import Score

FILE = "figure.yaml"
HEADER = f"# Copy or edit this, and run: rlhydra report --figure {FILE}"
_WIDTHS = {"one_column": 3.25, "two_columns": WIDTH}  # inches, in a two-column paper
_LARGEST_BYTES = 1_000_000
_Limits = Annotated[list[Finite], Meta(max_length=2)]


class Metric(Section, frozen=True):
    name: Text
    label: str = ""
    lower_is_better: bool = False
    limits: _Limits = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.label or ("Evaluation return" if self.name == RETURN else self.name)


class GroupStyle(Section, frozen=True):
    label: str = ""
    color: str = "auto"


class Imported(Section, frozen=True):
    file: Text
    metric: str = ""  # of its values, unless it has that column; by default the only one
    methods: list[Text] = field(default_factory=list)  # of a tidy file; by default all
    method: str = ""  # the name of a log's; by default its library's
    task: str = ""  # by default the one that it names, or else the only one
    column: str = ""  # the curve to take from a log, if its name is not a known one


class Line(Section, frozen=True):
    label: Text
    value: Finite
    task: str = ""  # by default in every panel
    metric: str = ""  # by default the first


class Spec(Section, frozen=True):
    """docs/figures.md says what each key does."""

    runs: list[Text] = field(default_factory=list)
    where: dict[str, list[str] | str] = field(default_factory=dict)
    group_by: list[Text] | Literal["auto"] = "auto"
    allow: list[Literal["changed_data", "changed_code"]] = field(default_factory=list)
    groups: dict[str, GroupStyle | str] = field(default_factory=dict)
    tasks: dict[str, str] = field(default_factory=dict)
    metrics: list[Metric | str] = field(default_factory=list)
    score: str = "final"
    x: Literal["steps", "updates", "seconds"] = "steps"
    x_limits: _Limits = field(default_factory=list)
    smoothing: Annotated[int, Meta(ge=1)] = 1
    width: str = "two_columns"
    imported: list[Imported | str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    references: dict[str, tuple[Finite, Finite]] = field(default_factory=dict)
    references_file: str = ""

    @property
    def all_metrics(self) -> list[Metric]:
        return [Metric(m) if isinstance(m, str) else m for m in self.metrics] or [Metric(RETURN)]

    @property
    def looks(self) -> dict[str, GroupStyle]:
        return {name: GroupStyle(v) if isinstance(v, str) else v for name, v in self.groups.items()}

    @property
    def imports(self) -> list[Imported]:
        return [Imported(one) if isinstance(one, str) else one for one in self.imported]

    @property
    def inches(self) -> float:
        return _WIDTHS.get(self.width) or float(self.width)

    def task(self, text: str) -> str:
        """The name of the task that has this label or name."""
        return next((env for env, label in self.tasks.items() if label == text), text)

    def with_paths(self, change: Any) -> "Spec":
        return msgspec.structs.replace(
            self,
            runs=list(map(change, self.runs)),
            imported=[msgspec.structs.replace(one, file=change(one.file)) for one in self.imports],
            references_file=self.references_file and change(self.references_file),
        )


def make_spec(file: Path | None, keys: Mapping[str, Any]) -> Spec:
    """The file's keys, with `keys` laid over them. A file's paths start from its own folder."""
    given = _spec(_as_written(keys), Path.cwd())
    spec = _spec(_read(file), file.parent) if file else given
    spec = msgspec.structs.replace(spec, **{key: getattr(given, key) for key in keys})
    _check(spec)
    return spec


def as_yaml(spec: Spec, folder: Path) -> str:
    """For a file in that folder."""
    relative = spec.with_paths(lambda path: os.path.relpath(path, folder.resolve()))
    values = msgspec.to_builtins(relative)
    body = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"{HEADER}\n{body}"


def _read(file: Path) -> Any:
    try:
        if file.stat().st_size > _LARGEST_BYTES:
            raise ConfigError(f"{file} has over 1 MB, so it is no figure's file")
        # Every value as text, so that a label such as 1e-3 or No stays as it was typed.
        return yaml.load(file.read_bytes(), yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"Cannot read {file}: {error}") from None


def _as_written(value: Any) -> Any:
    """Python's values as the text that a file would give."""
    if isinstance(value, Mapping):
        return {str(key): _as_written(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_written, value))
    if isinstance(value, bool) or value is None:
        return msgspec.json.encode(value).decode()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _spec(values: Any, folder: Path) -> Spec:
    if not isinstance(values, dict):
        raise ConfigError("A figure's file holds keys, such as runs and metrics")
    for key in ("runs", "metrics", "imported", "group_by", "allow"):  # one needs no list around it
        if isinstance(values.get(key), str | dict) and values[key] != "auto":
            values[key] = [values[key]] if values[key] else []
    spec = convert(values, Spec, known_keys=Spec.__struct_fields__)
    return spec.with_paths(lambda path: str((folder / Path(path).expanduser()).resolve()))


def _check(spec: Spec) -> None:
    if not spec.runs:
        raise ConfigError("A report needs runs: name their folder, or give --figure FILE")
    try:
        fits = 1 <= spec.inches <= 40
    except ValueError:
        fits = False
    if not fits:
        raise ConfigError(f"width={spec.width}: needs {', '.join(_WIDTHS)} or 1 to 40 inches")
    Score.parse(spec.score, "score")
    if spec.smoothing % 2 == 0:
        raise ConfigError(f"smoothing={spec.smoothing}: needs an odd number, to be centred")
    names = [metric.name for metric in spec.all_metrics]
    if len(set(names)) < len(names):
        raise ConfigError("metrics: names one of them twice")
    labels = [label for label in spec.tasks.values() if label]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ConfigError(f"tasks: two of them have the label {twice[0]}")
    ranges = {f"limits of {metric.name}": metric.limits for metric in spec.all_metrics}
    ranges |= {f"references.{env}": list(pair) for env, pair in spec.references.items()}
    for key, limits in (ranges | {"x_limits": spec.x_limits}).items():
        if limits and not (len(limits) == 2 and limits[0] < limits[1]):
            raise ConfigError(f"{key}: needs [LOW, HIGH], with LOW below HIGH")
    for name, look in spec.looks.items():
        if look.color != "auto" and not is_color_like(look.color):
            raise ConfigError(
                f'groups.{name}.color={look.color}: is no colour. One like "#0072B2" needs quotes'
            )
    for key, metric in (
        *(("lines", line.metric) for line in spec.lines),
        *(("imported", one.metric) for one in spec.imports if one.metric != "train/return"),
    ):
        if metric and metric not in names:
            raise ConfigError(f"{key}: its metric {metric} is not among {', '.join(names)}")
