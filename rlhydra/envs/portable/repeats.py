"""Steps that are like the one before, as bare bytes. Tagging them takes as long as a step does.

Both ends keep a `Repeats`, and show it the same requests and answers.
"""

from typing import Any

import numpy as np

MARK = b"\0"  # no encoded value begins with it
Answer = tuple[Any, ...]  # observations, rewards, both flags and infos, each with a row for a step


class Repeats:
    def __init__(self) -> None:
        self._request: Any = None
        self._observations: Any = None

    def note_request(self, numbers: Any, actions: Any, keys: Any) -> None:
        self._request = (numbers, _form(actions), keys)

    def packed_request(self, numbers: Any, actions: Any, keys: Any) -> bytes | None:
        is_alike = (form := _form(actions)) and (numbers, form, keys) == self._request
        return MARK + actions.tobytes() if is_alike else None

    def unpacked_request(self, data: bytes) -> tuple[Any, ...]:
        numbers, (dtype, shape), keys = self._request
        return numbers, np.ndarray(shape, dtype, data, 1).copy(), keys

    def note_answer(self, answer: Answer) -> None:
        self._observations = _form(answer[0])

    def packed_answer(self, answer: Answer) -> bytes | None:
        observations, rewards, terminated, truncated, infos = answer
        is_alike = (form := _form(observations)) and form == self._observations
        if not is_alike or any(infos) or set(map(type, rewards)) != {float}:
            return None
        return MARK + observations.tobytes() + np.array(rewards + terminated + truncated).tobytes()

    def unpacked_answer(self, data: bytes) -> Answer:
        dtype, shape = self._observations
        observations: np.ndarray = np.ndarray(shape, dtype, data, 1)
        numbers: np.ndarray = np.ndarray((3, shape[0]), float, data, 1 + observations.nbytes)
        return observations, *numbers.tolist(), [None] * shape[0]


def _form(values: Any) -> Any:
    is_plain = type(values) is np.ndarray and not values.dtype.hasobject
    return (values.dtype, values.shape) if is_plain else None
