"""The names that the reference lists, with their arguments.

`python tests/public_names.py > tests/stored/RELEASE/public_names.txt` pins a release.
"""

import inspect
import pkgutil
import runpy
from pathlib import Path

REFERENCE = Path(__file__).parent.parent / "docs/tools/reference.py"


def arguments(function):
    """In order, each as `name`, `name=default` or with a leading * if it must be a keyword."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            star = "*" * (parameter.kind == parameter.KEYWORD_ONLY)
            default = parameter.default
            found.append(star + parameter.name + f"={default!r}" * (default is not parameter.empty))
    return [text.replace(" ", "") for text in found]


if __name__ == "__main__":
    import rlhydra
    from rlhydra import errors
    from rlhydra.config import types

    modules = {f"rlhydra.{m}": names for m, names in runpy.run_path(REFERENCE)["PUBLIC"].items()}
    for module in (errors, types):
        source = inspect.getsource(module)
        defined = (n for n in vars(module) if f"\n{n} = " in source or f"\nclass {n}(" in source)
        modules[module.__name__] = [name for name in defined if name[0] != "_"]
    for module, names in ({"rlhydra": rlhydra.__all__} | modules).items():
        for name in names:
            value = pkgutil.resolve_name(path := f"{module}:{name}")
            print(path, *(arguments(value) if inspect.isfunction(value) else ()))
