"""A sweep's stored command."""

from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from rlhydra.runs.sweep import sweep_description


def sweep_command(path: Path) -> list[str]:
    """The arguments of rlhydra.train that go on with this sweep, wherever it now is."""
    arguments = list(sweep_description(path)["arguments"])
    overrides = [at for at, text in enumerate(arguments) if "=" in text and text[0] != "-"]
    # Hydra takes overrides only in one unbroken row.
    arguments.insert(
        overrides[-1] + 1 if overrides else len(arguments), as_override("hydra.sweep.dir", path)
    )
    return arguments


def as_override(key: str, text: str | Path) -> str:
    """An override that gives `key` exactly this text."""
    literal = str(text).replace("${", "\\${")
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"
