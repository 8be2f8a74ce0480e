"""Plays exports as a deployment would: python deployed.py CASES.json, with TensorFlow alone."""

import json
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["rlhydra", "tf_agents", "tensorflow_probability", "gymnasium"]))

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402


def saved_model_actions(folder, observations):
    model = tf.saved_model.load(folder)
    state = model.initial_state(1)
    for observation in observations:
        action, state = model.act(observation[None], state)
        yield action.numpy()[0]


def lite_actions(folder, observations):
    act = tf.lite.Interpreter(f"{folder}/policy.tflite").get_signature_runner()
    return (act(observation=observation[None])["action"][0] for observation in observations)


if __name__ == "__main__":
    actions = {}
    for folder, observations in json.loads(Path(sys.argv[1]).read_text()).items():
        play = lite_actions if folder.endswith("tflite") else saved_model_actions
        actions[folder] = np.array(list(play(folder, np.float32(observations)))).tolist()
    print(json.dumps(actions))
