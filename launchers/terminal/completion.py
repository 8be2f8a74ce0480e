"""Hydra's tab completion, whose scripts know neither `python -m` nor a subcommand."""

import os
import re
import shlex
import sys

from rlhydra.errors import ConfigError

_COMMAND = re.compile(r"^.*?(rlhydra\s+train|-m\s+rlhydra\.train)(?=\s)")
_SCRIPT = """_rlhydra_complete() {{
    local line=${{COMP_LINE:0:${{COMP_POINT:-${{#COMP_LINE}}}}}}
    COMPREPLY=()
    [[ $line == *rlhydra[\\ .]train\\ * ]] || return 0
    COMPREPLY=($(COMP_LINE=$line {python} -m rlhydra.train -sc query=bash 2>/dev/null))
}}
COMP_WORDBREAKS=${{COMP_WORDBREAKS//=}}
complete -o nospace -o default -F _rlhydra_complete rlhydra python python3"""


def completion_script(arguments: list[str]) -> str | None:
    """For `-sc install=SHELL` and `uninstall=SHELL`. A query is made ready for Hydra to answer."""
    if {"-sc", "--shell-completion"}.isdisjoint(arguments):
        return None
    asked = dict(text.split("=", 1) for text in arguments if "=" in text)
    if (shell := asked.get("install") or asked.get("uninstall")) is None:
        os.environ["COMP_LINE"] = _COMMAND.sub("rlhydra", os.environ.get("COMP_LINE", "rlhydra "))
        return None
    if shell != "bash":
        raise ConfigError(f"-sc: completes only in bash, not in {shell}. zsh can use bashcompinit.")
    if "uninstall" in asked:
        return "complete -r rlhydra python python3\nunset -f _rlhydra_complete"
    return _SCRIPT.format(python=shlex.quote(sys.executable))
