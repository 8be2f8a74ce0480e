"""Importing TensorFlow, or a user's module that may import it."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def quiet_imports() -> Iterator[None]:
    """Hides start-up notices, and spares the collector's passes over objects that all stay."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # in case the import already runs operations
    collecting = gc.isenabled()
    gc.disable()
    try:
        # A stream that forwards again afterwards, because log handlers keep hold of it.
        with contextlib.redirect_stderr(muted := _Muted()):
            yield
    finally:
        muted.on = False
        if collecting:
            gc.enable()


@contextlib.contextmanager
def hidden_modules(names: Iterable[str]) -> Iterator[None]:
    """Makes importing them fail meanwhile, unless they are loaded already."""
    absent = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


class _Muted(io.TextIOBase):
    on = True

    def write(self, text: str) -> int:
        return len(text) if self.on or not sys.__stderr__ else sys.__stderr__.write(text)
