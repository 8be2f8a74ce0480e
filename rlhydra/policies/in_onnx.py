"""An ONNX export, played without TensorFlow; and the page that goes with it."""

import importlib.util
import re
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.errors import ConfigError
from rlhydra.policies.folders import ONNX_FILE, describe_policy
from rlhydra.policies.policy import Policy

STATE, NEXT_STATE = "state", "next_state"  # an input and an output cannot share a name
_PAGE = """# An exported policy

`{file}` takes a batch of observations as the environment gives them, and returns greedy actions in
its bounds. The agent's own scaling and masks are inside. {wrappers}

It needs only `pip install onnxruntime numpy`.

```python
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("{file}")
names = [output.name for output in session.get_outputs()]
{steps}
```

| Name | Direction | Shape | Type | Keys |
| --- | --- | --- | --- | --- |
{table}
"""
_TYPES = {"float": "float32", "double": "float64"}


class OnnxPolicy(Policy):
    def _open(self, folder: Path) -> None:
        self._session = _session(folder)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def _initial_state(self) -> dict[str, np.ndarray]:
        memories = (one for one in self._session.get_inputs() if one.name == STATE)
        return {one.name: np.zeros((1, one.shape[1]), np.float32) for one in memories}

    def _step(self, leaves: list[np.ndarray], state: Any) -> tuple[list[Any], Any]:
        values = self._session.run(None, self._inputs(leaves) | state)
        outputs = dict(zip(self._outputs, values, strict=True))
        return self._parts(outputs), state and {STATE: outputs[NEXT_STATE]}


def require_packages(*names: str) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise ConfigError(f"ONNX needs the onnx extra, or `pip install {' '.join(missing)}`")


def write_page(folder: Path) -> None:
    """README.md, with code for this very policy."""
    session = _session(folder)
    ends = {"input": session.get_inputs(), "output": session.get_outputs()}
    kinds = {one.name: one.type[7:-1] for some in ends.values() for one in some}  # tensor(float)
    kinds = {name: _TYPES.get(kind, kind) for name, kind in kinds.items()}
    zeros = {o.name: f"np.zeros({[1, *o.shape[1:]]}, np.{kinds[o.name]})" for o in ends["input"]}
    memory = zeros.pop(STATE, None)
    shown = ", ".join(f'"{name}": {value}' for name, value in zeros.items())
    steps = [f"inputs = {{{shown}}}  # put an observation here"]
    if memory:
        steps.append(f'inputs["{STATE}"] = {memory}  # at the start of each episode')
    steps.append("outputs = dict(zip(names, session.run(None, inputs)))")
    if memory:
        steps.append(f'inputs["{STATE}"] = outputs.pop("{NEXT_STATE}")  # for the next step')
    steps.append("print({name: rows[0] for name, rows in outputs.items()})")
    description = describe_policy(folder)
    places = description["inputs"] | description["outputs"]
    table = [
        f"| `{one.name}` | {end} | {_shape(one)} | {kinds[one.name]} | "
        f"{as_text(''.join(f'[{key!r}]' for key in places.get(one.name, ())))} |"
        for end, some in ends.items()
        for one in some
    ]
    outside = as_text(", ".join(description["wrappers"]))
    wrappers = outside and f"These wrappers are not, so you must apply them: {outside}."
    page = _PAGE.format(
        file=ONNX_FILE, wrappers=wrappers, steps="\n".join(steps), table="\n".join(table)
    )
    (folder / "README.md").write_text(page, "utf-8")


def as_text(text: str) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"[\\`*|<&(]|\b_", r"\\\g<0>", text)


def _shape(tensor: Any) -> str:
    return ", ".join(map(str, ["batch", *tensor.shape[1:]]))


def _session(folder: Path) -> Any:
    require_packages("onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one observation gains nothing from more
    return onnxruntime.InferenceSession((folder / ONNX_FILE).read_bytes(), options)
