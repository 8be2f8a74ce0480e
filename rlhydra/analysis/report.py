"""Writes a report: one page, and its figures and tables as files of their own."""

import base64
import io
import json
from pathlib import Path

import jinja2
import matplotlib.style

from rlhydra.analysis import drawing, tables
from rlhydra.analysis.caveats import caveats
from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.figures import Plot, make_plots
from rlhydra.system.files import write_json

PAGE = "report.html"
_OUR_FILES = ".report-files.json"
_TABLE_FORMATS = {"csv": tables.as_csv, "md": tables.as_markdown, "tex": tables.as_latex}


def write_report(comparison: Comparison, title: str, folder: Path) -> list[str]:
    """Returns the caveats that the page opens with."""
    made, warnings = tables.make_tables(comparison), list(caveats(comparison))
    files = {
        f"{name}.{suffix}": write(table).encode(errors="replace")
        for name, table in made.items()
        for suffix, write in _TABLE_FORMATS.items()
    }
    with matplotlib.style.context(drawing.STYLE, after_reset=True):
        plots = list(make_plots(comparison))
        files |= {f"{p.name}.{kind}": _image(p, kind) for p in plots for kind in ("png", "pdf")}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html.jinja").render(
        title=title,
        comparison=comparison,
        caveats=warnings,
        tables=made,
        plots=plots,
        pictures={p.name: base64.b64encode(files[f"{p.name}.png"]).decode() for p in plots},
        readable=tables.readable,
    )
    _replace_files(folder, files | {PAGE: page.encode(errors="replace")})
    return warnings


def _image(plot: Plot, kind: str) -> bytes:
    content = io.BytesIO()
    plot.figure.savefig(content, format=kind, metadata={"CreationDate": None})
    plot.figure.set_layout_engine("none")  # laid out once, for both formats
    return content.getvalue()


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Removes an earlier report's files, which might pass for current ones, and no others."""
    folder.mkdir(parents=True, exist_ok=True)
    if (listing := folder / _OUR_FILES).exists():
        for name in json.loads(listing.read_bytes()):
            (folder / Path(name).name).unlink(missing_ok=True)
    write_json(listing, list(files))
    for name, content in files.items():
        (folder / name).write_bytes(content)
