"""Times d3rlpy's TD3+BC. Runs in the peers' environment; prints updates per second."""

import json
import sys
import time
from typing import Any

import d3rlpy
import numpy as np
import torch


def updates_per_second(job: dict[str, Any]) -> float:
    torch.set_num_threads(job["torch_threads"])
    data = {name: values.astype(np.float32) for name, values in np.load(job["dataset"]).items()}
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    learner = d3rlpy.algos.TD3PlusBCConfig(batch_size=256, observation_scaler=scaler).create()
    marks = {}
    learner.fit(
        d3rlpy.dataset.MDPDataset(**data),
        n_steps=job["steps"],
        n_steps_per_epoch=job["steps"],
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda _learner, _epoch, step: marks.update({step: time.perf_counter()}),
    )
    first, last = job["settled_after"], job["steps"]
    return (last - first) / (marks[last] - marks[first])


if __name__ == "__main__":
    print(updates_per_second(json.loads(sys.argv[1])))
