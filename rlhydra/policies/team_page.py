"""The README of an export for several agents, with a loop that needs nothing of rlhydra."""

import pprint
from pathlib import Path
from typing import Any

from rlhydra.envs.actions import Continuous, Discrete
from rlhydra.envs.spaces import Leaf, Member, Spaces
from rlhydra.envs.team_spaces import by_shared_path
from rlhydra.policies.folders import LITE_FILE, ONNX_FILE, describe_policy
from rlhydra.policies.in_onnx import NEXT_STATE, STATE, as_text

_RUNTIMES = {
    "onnx": f"""import onnxruntime

session = onnxruntime.InferenceSession("{ONNX_FILE}")
names = [output.name for output in session.get_outputs()]
run = lambda **inputs: dict(zip(names, session.run(None, inputs)))
widths = {{one.name: one.shape[-1] for one in session.get_inputs()}}""",
    "saved_model": """import tensorflow as tf

model = tf.saved_model.load(".")
run = model.signatures["serving_default"]
widths = {name: spec.shape[-1] for name, spec in run.structured_input_signature[1].items()}""",
    "tflite": f"""import tensorflow as tf

run = tf.lite.Interpreter("{LITE_FILE}").get_signature_runner()
widths = {{}}""",
}
_IN_TURNS = """    env.reset(seed=seed)
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        returns[agent] = returns.get(agent, 0) + reward
        env.step(None if terminated or truncated else act(agent, observation, info, memories))"""
_AT_ONCE = """    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = {a: act(a, observations[a], infos.get(a), memories) for a in env.agents}
        observations, rewards, _, _, infos = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] = returns.get(agent, 0) + reward"""
_PAGE = """# An exported policy for several agents

One network plays every agent, greedily. It is told which agent it plays, and observations that are
shorter than the longest are padded with zeros. {wrappers}

Run this in the export's folder, and call `play(env)` with your PettingZoo environment.

```python
import numpy as np
{runtime}

# Each input's shape and type.
INPUTS = {inputs}
# Each agent's number, the keys that lead to its inputs, and what its own actions need.
AGENTS = {agents}


def act(agent, observation, info, memories):
    own = AGENTS[str(agent)]
    given = {{"observation_agent": own["number"]}}
    for name, keys in own["keys"].items():
        given[name] = observation
        for key in keys:
            given[name] = given[name][key]
    if "choices" in own:
        masks = {{"observation": observation, "info": info or {{}}, None: {{}}}}[own["mask"]]
        mask = masks.get("action_mask", np.ones(own["choices"]))
        given["observation_action_mask"] = np.hstack(mask)
    inputs = {{name: np.zeros((1, *shape), kind) for name, (shape, kind) in INPUTS.items()}}
    for name, values in given.items():
        inputs[name].flat[: np.size(values)] = np.ravel(values)
    if "{state}" in widths:
        inputs["{state}"] = memories.get(agent, np.zeros((1, widths["{state}"]), np.float32))
    outputs = {{name: np.array(rows) for name, rows in run(**inputs).items()}}
    memories[agent] = outputs.pop("{next_state}", None)
    parts = {{name: rows[0] for name, rows in outputs.items()}}
    action = parts.get("action", parts)
    if "low" in own:
        low, high = np.array(own["low"]), np.array(own["high"])
        action = low + (action[: low.size].reshape(low.shape) + 1) / 2 * (high - low)
        return np.clip(action, low, high).astype(own["type"])
    return action + own["start"] if "start" in own else action


def play(env, seed=0):
    returns, memories = {{}}, {{}}
{loop}
    return returns
```
{parts}"""
_PARTS = "\nThe action has several parts, whose keys are under `outputs` in `policy.json`.\n"


def write_team_page(folder: Path, spaces: Spaces) -> None:
    assert spaces.agents is not None
    description = describe_policy(folder)
    names = dict(zip(spaces.leaves, spaces.input_names, strict=True))
    agents = {
        member.name: _facts(at, member, spaces, names)
        for at, member in enumerate(spaces.agents.members)
    }
    outside = as_text(", ".join(description["wrappers"]))
    page = _PAGE.format(
        wrappers=outside and f"These wrappers are not inside, so you must apply them: {outside}.",
        runtime=_RUNTIMES[description["export"]],
        inputs=_literal({name: (leaf.shape, leaf.dtype) for leaf, name in names.items()}),
        agents=_literal(agents),
        state=STATE,
        next_state=NEXT_STATE if description["export"] == "onnx" else STATE,
        loop=_IN_TURNS if spaces.agents.in_turns else _AT_ONCE,
        parts=_PARTS * (spaces.action.paths != ((),)),
    )
    (folder / "README.md").write_text(page, "utf-8")


def _facts(number: int, member: Member, spaces: Spaces, names: dict[Leaf, str]) -> dict[str, Any]:
    sources, own = by_shared_path(member), member.action
    keys = {name: sources[leaf.path].path for leaf, name in names.items() if leaf.path in sources}
    facts: dict[str, Any] = {"number": number, "keys": keys}
    if spaces.mask:
        facts |= {"choices": sum(own.counts), "mask": member.mask}
    if own != spaces.action and isinstance(own, Discrete):
        facts["start"] = own.start
    elif own != spaces.action and isinstance(own, Continuous):
        low, high = (bound.reshape(own.shape).tolist() for bound in own.bounds)
        facts |= {"low": low, "high": high, "type": own.dtype}
    return facts


def _literal(value: Any) -> str:
    """A name with backticks must not end the block of code."""
    return pprint.pformat(value, width=100, sort_dicts=False).replace("`", r"\x60")
