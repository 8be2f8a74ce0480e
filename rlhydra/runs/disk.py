"""Telling a full disk from other errors, whichever library met it."""

import errno
import os

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def lack_of_room(error: BaseException | None) -> str | None:
    """The system's words for it. TensorFlow and Reverb pass on only those, and no number."""
    while error is not None:
        if words := next((words for words in _NO_ROOM if words in str(error)), None):
            return words
        error = error.__cause__ or error.__context__
    return None
