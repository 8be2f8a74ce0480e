"""For MkDocs: the README is the first page, and each linked file of the repository gets a page."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parent.parent
ROOT = DOCS.parent
_LINK = re.compile(r"(?<=\]\()(?!\w+:)([^)#\s]+)")


def on_files(files: Files, config: Any) -> Files:
    sources = {file.src_uri: DOCS / file.src_uri for file in files.documentation_pages()}
    shown: set[Path] = set()
    for uri, source in (sources | {"index.md": ROOT / "README.md"}).items():
        text = _LINK.sub(_relinker(source, uri, shown), source.read_text())
        if uri in sources:
            files.remove(files.src_uris[uri])
        files.append(File.generated(config, uri, content=text))
    for path in shown:
        files.append(File.generated(config, _page_of(path), content=_listing(path)))
    return files


def _relinker(source: Path, uri: str, shown: set[Path]) -> Callable[[re.Match[str]], str]:
    def relink(link: re.Match[str]) -> str:
        if not (target := (source.parent / link[0]).resolve()).exists():
            return link[0]  # for MkDocs to complain of
        if target.is_relative_to(DOCS) and target.suffix in (".md", ".png", ".ipynb"):
            page = target.relative_to(DOCS).as_posix()
        else:
            shown.add(target)
            page = _page_of(target)
        return os.path.relpath(page, Path(uri).parent)

    return relink


def _page_of(path: Path) -> str:
    return f"source/{path.relative_to(ROOT)}.md"


def _listing(path: Path) -> str:
    names = (entry.name for entry in sorted(path.glob("[!_.]*")))
    text = "\n".join(names) if path.is_dir() else path.read_text()
    return f"# `{path.relative_to(ROOT)}`\n\n````{path.suffix[1:]}\n{text}\n````\n"
