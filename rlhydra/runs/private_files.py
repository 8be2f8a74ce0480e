"""Which of a project's files must not go into a snapshot, since users share their runs."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlhydra.redaction import MASK, holds_long_secret, is_secret_name

_SECRET_FILE = re.compile(
    r"(^|[^a-z])(secrets|credentials?|passwords?|api.?keys?)([^a-z]|$)|secret$"
)
_SECRET_SETTINGS = re.compile(r"secret|service.?account")
_NAME = r"""(?<![\w-])(?P<name>[A-Za-z][\w-]{,60})["']?\]?(?:\s*:\s*str)?[ \t]*[=:][ \t]*"""
_IN_CODE = re.compile(_NAME + r"""(?:\(\s*)?[bru]?["']{1,3}(?P<value>[^"'\n]{6,})""")
_IN_SETTINGS = re.compile(_NAME + r"""["']?(?P<value>[^"'\s,#}][^"'\n,#}]{5,})""")
_AS_DEFAULT = re.compile(
    r"""\(\s*["'](?P<name>[A-Z][A-Z\d_]{,60})["'],\s*["'](?P<value>[^"'\n]{6,})"""
)
_IN_XML = re.compile(r"<(?P<name>[\w-]{,60})>\s*(?P<value>[^<\n]{6,})")
_IN_URL = re.compile(r"://[^/\s:@]*:(?P<value>[^/\s@${}]+)@")
_BARE = re.compile(
    rb"(?s)\s*+((?=\S*\d)(?=([^A-Za-z]*+[A-Za-z]){3})[\w.+/=:-]{20,2000}\s*"
    rb"|-----BEGIN [A-Z ]+-----.*)"
)
# The name of a variable, a placeholder, a reference, a file or a phrase.
_NO_SECRET = re.compile(
    r"[A-Z]+(_[A-Z]+)+|[<${%?~./].*|.*\.(json|ya?ml|txt|pem)|[A-Za-z ]+ [a-z]+.*"
)


def without_secrets(name: str, content: bytes) -> bytes:
    """What may be hashed and shown of a file. It is `content` itself if that holds no secret."""
    text = content.decode("latin-1")
    if has_secret_name(Path(name)):
        code = re.sub(r"""(?s)("{3}|'{3}|"|').*?\1""", MASK, text)
        return (code if name.endswith(".py") else "").encode("latin-1") + b"\n"

    def hide(found: re.Match[str]) -> str:
        key, value = found.groupdict().get("name"), found["value"].strip()
        if key and (not is_secret_name(key, key.isupper()) or _NO_SECRET.fullmatch(value)):
            return found[0]
        return found[0].replace(value, MASK)

    forms = (_IN_CODE, _AS_DEFAULT) if name.endswith(".py") else (_IN_SETTINGS, _IN_XML)
    for pattern in (*forms, _IN_URL):
        text = pattern.sub(hide, text)
    return text.encode("latin-1")


def is_bare_secret(content: bytes) -> bool:
    """Whether a file is nothing but a token, a key or a certificate."""
    return len(content) < 20_000 and bool(_BARE.fullmatch(content))


def private_files(files: Mapping[str, bytes], roots: Mapping[str, str]) -> dict[str, str]:
    """The reason for each one in `roots`, which gives the folder that its name starts from."""
    paths = {name: Path(root, name) for name, root in roots.items()}
    real = {name: path.resolve() for name, path in paths.items()}
    inside = {name for name in paths if real[name].is_relative_to(os.path.realpath(roots[name]))}
    # Someone who works in an ignored folder has not singled out any file in it.
    probes = {root: Path(root).resolve() / "__init__.py" for root in set(roots.values())}
    ignored_roots = _ignored_by_git(probes.values())
    heeded = {name for name in inside if probes[roots[name]] not in ignored_roots}
    ignored = _ignored_by_git(real[name] for name in heeded)
    is_open = {name: bool(path.stat().st_mode & 0o044) for name, path in real.items()}
    shares_code = any(is_open[name] for name in paths if name.endswith(".py"))
    reasons = {}
    for name in paths:
        if has_secret_name(Path(name)) or has_secret_name(Path(real[name].name)):
            reasons[name] = "named like a secret"
        elif without_secrets(name, files[name]) != files[name] or holds_long_secret(files[name]):
            reasons[name] = "holds a secret"
        elif name not in inside:
            reasons[name] = "a link out of the project"
        elif real[name] in ignored:
            reasons[name] = "ignored by git"
        elif shares_code and not is_open[name] and not name.endswith(".py"):
            reasons[name] = "only you may read it"
    return reasons


def has_secret_name(path: Path) -> bool:
    if any(_SECRET_FILE.search(part.lower()) for part in (*path.parent.parts, path.stem)):
        return True
    is_settings = path.suffix not in (".py", ".xml", ".urdf")
    return is_settings and bool(is_secret_name(path.stem) or _SECRET_SETTINGS.search(path.stem))


def _ignored_by_git(paths: Iterable[Path]) -> set[Path]:
    by_folder = defaultdict(list)  # each repository is asked about its own files
    for path in paths:
        if top := next((top for top in path.parents if (top / ".git").exists()), None):
            by_folder[top].append(os.fsencode(f"./{path.relative_to(top)}"))
    ignored: set[Path] = set()
    for folder, names in by_folder.items():
        command = ["git", "--no-optional-locks", "check-ignore", "-z", "--stdin"]
        try:
            done = subprocess.run(command, cwd=folder, input=b"\0".join(names), capture_output=True)
        except FileNotFoundError:  # no git
            break
        ignored |= {folder / os.fsdecode(name) for name in done.stdout.split(b"\0") if name}
    return ignored
