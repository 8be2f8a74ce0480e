"""Makes a report: one page, and its figures and tables as files of their own."""

import base64
import io
import itertools
import json
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from rlhydra.analysis import drawing, spec, tables
from rlhydra.analysis.caveats import study_caveats
from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.figures import Plot, make_plots, stems
from rlhydra.analysis.findings import shared_findings
from rlhydra.analysis.fonts import supply_fonts
from rlhydra.analysis.paper import paper_plot, paper_tables
from rlhydra.analysis.study import Study
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.evaluations import Evaluation
from rlhydra.system.files import Location, is_same_file
from rlhydra.system.outputs import require_replaceable, set_aside, write_files

if TYPE_CHECKING:
    import pandas as pd

PAGE = "report.html"
_EARLIER_LISTING = ".report-files.json"
_TABLE_FORMATS = {"csv": tables.as_csv, "md": tables.as_markdown, "tex": tables.as_latex}


@dataclass(frozen=True)
class Report:
    """`figures` and `tables` are by the stem of their files, such as paper_figure or summary."""

    path: Path  # of its folder
    caveats: list[str]  # what a reader must know before trusting its numbers
    figures: dict[str, Figure] = field(repr=False)
    _tables: dict[str, tables.Table] = field(repr=False)

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        return {name: pd.DataFrame(t.rows, columns=t.columns) for name, t in self._tables.items()}


class _Part(NamedTuple):
    """Of the page: one metric. The first one's files have no suffix."""

    comparison: Comparison
    suffix: str
    plots: list[Plot]


def report(
    *runs: Location, figure: Location | None = None, out: Location | None = None, **keys: Any
) -> Report:
    """As `rlhydra report`. `keys` are those of a figure's file, and win over that file's."""
    file = Path(figure).expanduser() if figure else None
    study = Study(spec.make_spec(file, keys | ({"runs": runs} if runs else {})))
    folder = Path(out).expanduser().absolute() if out else Path(study.spec.runs[0], "report")
    names = stems([comparison.metric.name for comparison in study.comparisons])
    suffixes = ["", *(f"_{name}" for name in names[1:])]
    shown, exact = paper_tables(study)
    made = {"paper_table": shown}
    for comparison, suffix in zip(study.comparisons, suffixes, strict=True):
        made |= {name + suffix: table for name, table in tables.make_tables(comparison).items()}
    numbers = made | {"paper_table": exact}
    files = {
        f"{name}.{kind}": write((numbers if kind == "csv" else made)[name]).encode(errors="replace")
        for name in made
        for kind, write in _TABLE_FORMATS.items()
    }
    with matplotlib.style.context(drawing.STYLE, after_reset=True):
        parts = [_part(study, *pair) for pair in zip(study.comparisons, suffixes, strict=True)]
        paper = (
            [paper_plot(study)] if any(r.counts for g in study.first.drawn for r in g.runs) else []
        )
        findings = shared_findings(study.first.results)
        plots = [*paper, *(plot for part in parts for plot in part.plots)]
        plots += [one.plot for one in findings if one.plot]
        caveats = [*study_caveats(study), *supply_fonts([plot.figure for plot in plots])]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a caveat says it once
            files |= {f"{p.name}.{kind}": _image(p, kind) for p in plots for kind in ("png", "pdf")}
    page = _template().render(
        title=", ".join(Path(run).name for run in study.spec.runs),
        parts=parts,
        paper=paper,
        caveats=caveats,
        findings=findings,
        tables=made,
        pictures={p.name: base64.b64encode(files[f"{p.name}.png"]).decode() for p in plots},
        readable=tables.readable,
    )
    files[PAGE] = page.encode(errors="replace")
    try:
        _write(
            study, folder, files, keep_spec=bool(file and is_same_file(file, folder / spec.FILE))
        )
    except OSError as error:
        raise ConfigError(f"--out: cannot write the report to {folder}: {error}") from None
    return Report(folder, caveats, {plot.name: plot.figure for plot in plots}, numbers)


def _part(study: Study, comparison: Comparison, suffix: str) -> _Part:
    plots = make_plots(comparison, study.spec.smoothing, first=not suffix)
    return _Part(comparison, suffix, [plot._replace(name=plot.name + suffix) for plot in plots])


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return templates.get_template("report.html.jinja")


def _image(plot: Plot, kind: str) -> bytes:
    content = io.BytesIO()
    plot.figure.savefig(content, format=kind, metadata={"CreationDate": None})
    plot.figure.set_layout_engine("none")  # laid out once, for both formats
    return content.getvalue()


def _write(study: Study, folder: Path, files: dict[str, bytes], keep_spec: bool) -> None:
    inputs = [*(one.file for one in study.spec.imports), study.spec.references_file]
    sources = [RunDirectory(result.path).manifest_file for result in study.first.results]
    sources += (Evaluation(Path(run)).plan_file for run in study.spec.runs)
    sources += map(Path, filter(None, inputs))
    file = folder / spec.FILE
    renew = not keep_spec and file.is_file() and file.read_bytes().startswith(spec.HEADER.encode())
    earlier = _files_of_an_earlier_release(folder)
    targets = [*(folder / name for name in files), *[file] * (not keep_spec and not renew)]
    require_replaceable([path for path in targets if path not in earlier], "--out")
    if earlier:
        places = (folder / f"earlier{n or ''}" for n in itertools.count())
        (place := next(place for place in places if not place.exists())).mkdir()
        for path in (*[file] * renew, *earlier):
            path.rename(place / path.name)
    write_files(folder, files, "--out", sources, series="report")
    if not keep_spec:
        set_aside(file)
        text = spec.as_yaml(study.filled_in(), folder)
        # In no series, or a report that is made from it would remove it as stale.
        write_files(folder, {spec.FILE: text.encode(errors="replace")}, "--out", sources)


def _files_of_an_earlier_release(folder: Path) -> list[Path]:
    """It listed only their names, so nobody can tell whether they have been edited."""
    try:
        names = [*map(str, json.loads((folder / _EARLIER_LISTING).read_bytes())), _EARLIER_LISTING]
    except (OSError, ValueError, TypeError):
        return []
    paths = dict.fromkeys(folder / Path(name).name for name in names)
    return [path for path in paths if path.is_file()]
