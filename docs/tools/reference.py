"""Writes docs/reference/ from the configs' comments and the source's docstrings: make docs."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import yaml

import rlhydra

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "docs/reference"
GROUPS = ("agent", "regime", "buffer", "network", "intrinsic", "env", "compute", "hydra/sweeper")
_AGENTS = ("Sac", "Td3", "Dqn", "Ppo", "Pqn", "CrossQ", "Xqc", "Bc", "Bcq", "Brac", "Cql", "Iql")
# The names that the guides teach. Any other may change.
PUBLIC = {
    **{f"agents.{name.lower()}": [name] for name in (*_AGENTS, "Rebrac")},
    "agents.td3_bc": ["Td3Bc"],
    "agents.qrdqn": ["QrDqn"],
    "agents.rainbow": ["Rainbow"],
    "agents.tqc": ["Tqc"],
    "agents.ppo_lagrangian": ["PpoLagrangian"],
    "agents.intrinsic": ["Intrinsic", "Rnd"],
    "agents.updating": ["Batch", "Step"],
    "agents.training": ["adam", "follow", "step_counter"],
    "agents.exploration": [
        "StochasticPolicy",
        "NoisyPolicy",
        "EpsilonGreedyPolicy",
        "NoisyWeightsPolicy",
    ],
    "networks.architecture": ["Architecture", "Networks"],
    "networks.heads": [
        *("Head", "DeterministicActor", "SquashedActor", "stochastic_actor"),
        *("ActionScores", "Value", "Critic", "Conditioned"),
    ],
    "networks.returns": ["ActionVectors", "VectorCritic", "Atoms", "quantile_losses"],
    "networks.noisy": ["NoisyDense", "noise_on", "redraw_noise"],
    "networks.augment": ["Shift"],
}
_DEFINED_IN = {
    "adam": "backend.optimizers",
    "follow": "networks.structure",
    "step_counter": "agents.updating",
}
_NOTE = "<!-- make docs writes this page from the source. -->"


def pages() -> dict[Path, str]:
    return {FOLDER / "keys.md": "\n".join(_keys()), FOLDER / "python.md": "\n".join(_python())}


def _keys() -> Iterator[str]:
    yield f"# Config keys\n\n{_NOTE}\n"
    yield "Each table is one file of `conf/`. A file has also the keys of those that it builds on."
    yield "[Tuned values](../configuration.md#tuned-values) may replace these defaults.\n"
    files = (file for group in GROUPS for file in sorted((ROOT / "conf" / group).glob("*.yaml")))
    for file in (ROOT / "conf/config.yaml", *files):
        group, text = file.parent.relative_to(ROOT / "conf").as_posix(), file.read_text()
        yield "## Every run\n" if group == "." else f"## {group}={file.stem}\n"
        is_global = group == "." or "@package _global_" in text
        if opening := re.match(r"(?:# @.*\n)?((?:# .*\n)+)", text):
            yield _plain(" ".join(opening[1].replace("# ", "").splitlines())) + "\n"
        prefix = "" if is_global else f"{group.replace('/', '.')}."
        if rows := list(_rows(yaml.compose(text), text.splitlines(), prefix)):
            yield "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *rows, ""])


def _rows(mapping: yaml.Node | None, lines: list[str], prefix: str) -> Iterator[str]:
    for key, value in mapping.value if mapping else ():
        if (name := prefix + key.value) == "hydra":
            continue
        line = lines[key.start_mark.line]
        if isinstance(value, yaml.MappingNode) and not value.flow_style:
            yield from _rows(value, lines, f"{name}.")
        elif key.value == "defaults":
            bases = [one.value for one in value.value if isinstance(one.value, str)]
            if bases := [base for base in bases if base != "_self_"]:
                yield f"| | | Builds on {', '.join(f'`{base}`' for base in bases)} |"
        else:
            one_line = value.end_mark.line == key.start_mark.line
            default = line[value.start_mark.column : value.end_mark.column] if one_line else "..."
            yield f"| `{name}` | `{default}` | {_plain(line.partition('  # ')[2])} |"


def _plain(text: str) -> str:
    return re.sub(r"[|<>*\[\]]|\b_|_\b", r"\\\g<0>", text)


def _python() -> Iterator[str]:
    yield f"# Functions and classes\n\n{_NOTE}\n\n## rlhydra\n"
    for name in sorted(rlhydra.__all__):
        yield from _described(_definitions(f"{rlhydra._HOMES[name].replace('.', '/')}.py")[name])
    yield "## What they give and get\n"
    for module, name in (
        ("launchers/api.py", "Run"),
        ("analysis/report.py", "Report"),
        ("policies/policy.py", "Policy"),
    ):
        yield from _described(_definitions(module)[name])
    for module, names in (PUBLIC | {"errors": list(_definitions("errors.py"))}).items():
        yield f"## rlhydra.{module}\n"
        for name in names:
            home = _DEFINED_IN.get(name, module)
            yield from _described(_definitions(f"{home.replace('.', '/')}.py")[name])


def _definitions(module: str) -> dict[str, ast.ClassDef | ast.FunctionDef]:
    body = ast.parse((ROOT / "rlhydra" / module).read_bytes()).body
    named = (node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef))
    return {node.name: node for node in named if node.name[0] != "_"}


def _described(node: ast.ClassDef | ast.FunctionDef) -> Iterator[str]:
    yield f"### {node.name}\n\n```python\n" + "\n".join(_outline(node)) + "\n```\n"


def _outline(node: ast.ClassDef | ast.FunctionDef, indent: str = "") -> Iterator[str]:
    """Its signature, its docstring and its public members, without their bodies."""
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        yield f"class {node.name}({bases}):" if bases else f"class {node.name}:"
    else:
        marks = (ast.unparse(mark) for mark in node.decorator_list)
        yield from (f"{indent}@property" for mark in marks if mark.endswith("property"))
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        head = f"def {node.name}({ast.unparse(node.args)}){returns}:"
        yield textwrap.fill(head, 100, initial_indent=indent, subsequent_indent=indent + " " * 8)
    if text := ast.get_docstring(node):
        yield textwrap.indent(f'"""{text}"""', f"{indent}    ")
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.AnnAssign) and ast.unparse(member.target)[0] != "_":
            yield f"    {ast.unparse(member.target)}: {ast.unparse(member.annotation)}"
        elif isinstance(member, ast.FunctionDef) and member.name.replace("__init__", "i")[0] != "_":
            yield from _outline(member, "    ")


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content)
