"""Runs as plain Python what is otherwise traced, so that a debugger and `print` see values."""

import contextlib
import functools
import io
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

_MOST_BIRTHS = 3
_OURS, _PYTHONS = Path(__file__).parent.parent, Path(contextlib.__file__).parent


class EagerCall:
    """In the place of a `DirectCall`."""

    def __init__(self, function: Callable[..., Any], specs: Iterable[tf.TensorSpec]) -> None:
        self._function, self._specs = function, list(specs)

    @functools.cached_property
    def structure(self) -> Any:
        """The results for two rows of zeros, which are nothing for the user to see."""
        zeros = (tf.zeros([2 if n is None else n for n in s.shape], s.dtype) for s in self._specs)
        with contextlib.redirect_stdout(io.StringIO()):
            return self._function(*zeros)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(x) for x in tf.nest.flatten(self._function(*map(tf.constant, arrays)))]


@contextlib.contextmanager
def without_breakpoints() -> Iterator[None]:
    hook, sys.breakpointhook = sys.breakpointhook, lambda *arguments, **keys: None
    try:
        yield
    finally:
        sys.breakpointhook = hook


@contextlib.contextmanager
def noting_births(births: list[str]) -> Iterator[None]:
    """Lists the first operations that make a NaN or an infinity of finite numbers."""

    sites: dict[str, str] = {}  # where the user's code last used each kind of operation

    def note(kind: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        stack = traceback.extract_stack()[:-1]
        backward = [found[1] for f in stack if (found := re.fullmatch(r"_(\w+)Grad", f.name))]
        if not backward and (site := _users_line(stack)):
            sites[kind] = site
        if kind == "ReadVariableOp" or _finite(outputs) or not _finite(inputs):
            return
        birth = f"{kind}{_users_line(stack)}"
        birth = f"the gradient of {backward[0]}{sites.get(backward[0], '')}" if backward else birth
        if len(births) < _MOST_BIRTHS and birth not in births:
            births.append(birth)

    op_callbacks.add_op_callback(note)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(note)


def _users_line(stack: Sequence[traceback.FrameSummary]) -> str:
    """The innermost, unless the operation is wholly ours."""
    for frame in reversed(stack):
        path = Path(frame.filename)
        if frame.name == "_one_update":
            break
        if not (
            path.is_relative_to(_OURS)
            or "site-packages" in path.parts
            or path.is_relative_to(_PYTHONS)
        ):
            return f", at {path}:{frame.lineno}: {frame.line}"
    return ""


def _finite(values: Any) -> bool:
    # A variable would be read by an operation, which would come here again.
    known = (x for x in tf.nest.flatten(values) if isinstance(x, tf.__internal__.EagerTensor))
    return all(np.isfinite(x.numpy()).all() for x in known if x.dtype.is_floating)
