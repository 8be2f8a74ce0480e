"""The public names of the modules that users' programs import, with their arguments.

`python tests/public_names.py > tests/stored/formatN/public_names.txt` pins a release.
"""

import importlib
import inspect
import pkgutil

PACKAGES = ["rlhydra.agents", "rlhydra.networks"]
MODULES = ["rlhydra.config.types", "rlhydra.errors", "rlhydra.seeding"]


def arguments(function):
    """In order, each as `name`, `name=default` or with a leading * if it must be a keyword."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            star = "*" * (parameter.kind == parameter.KEYWORD_ONLY)
            default = parameter.default
            found.append(star + parameter.name + f"={default!r}" * (default is not parameter.empty))
    return found


def _lines(module):
    for name, value in vars(module).items():
        if name.startswith("_"):
            continue
        path, own = f"{module.__name__}:{name}", getattr(value, "__module__", "") == module.__name__
        if own and inspect.isfunction(value):
            yield path, *arguments(value)
        elif own and inspect.isclass(value):
            yield path, *getattr(value, "_fields", ())
            for member, thing in vars(value).items():
                if inspect.isfunction(thing) and (member == "__init__" or member[0] != "_"):
                    yield f"{path}.{member}", *arguments(thing)
                elif member[0] != "_" and not hasattr(value, "_fields"):
                    yield (f"{path}.{member}",)
        elif f"\n{name} = " in inspect.getsource(module):
            yield (path,)


if __name__ == "__main__":
    import rlhydra

    for name in rlhydra.__all__:
        value = getattr(rlhydra, name)
        print(f"rlhydra:{name}", *(arguments(value) if inspect.isfunction(value) else ()))
    for package in map(importlib.import_module, PACKAGES):
        MODULES += [m.name for m in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    for module in map(importlib.import_module, sorted(MODULES)):
        for line in _lines(module):
            print(*line)
