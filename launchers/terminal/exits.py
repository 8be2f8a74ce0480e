"""How commands end when they cannot do what was asked."""

import errno
import signal
import sys
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager

from rlhydra.config.composition import COMPOSITION_ERRORS, explain
from rlhydra.errors import RlhydraError

_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EDQUOT, errno.ENOSPC)


@contextmanager
def short_errors() -> Iterator[None]:
    """Exits with a message for errors that we expect; others keep their traceback."""
    try:
        yield
    except (RlhydraError, *COMPOSITION_ERRORS) as error:
        known = error if isinstance(error, RlhydraError) else explain(error)
        print(f"Error: {known}", file=sys.stderr)
        sys.exit(known.exit_code)
    except OSError as error:
        if error.errno not in _REFUSALS or not error.filename:
            raise
        print(f"Error: {error.filename}: {error.strerror}", file=sys.stderr)
        sys.exit(1)
    except BdbQuit:
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
