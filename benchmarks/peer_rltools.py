"""Times RLtools on one workload. Runs in the peers' environment; prints steps per second."""

import ctypes
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import rltools


def require_fast_kernels() -> None:
    """Without OpenBLAS, or with the kernels that it takes on an unknown CPU, RLtools is slow."""
    loaded = re.search(r"/usr/\S*libopenblas\S*", Path("/proc/self/maps").read_text())
    if not loaded:
        sys.exit(
            "RLtools was built without OpenBLAS. Install libopenblas-dev, and clear its cache."
        )
    name_of_kernels = ctypes.CDLL(loaded[0]).openblas_get_corename
    name_of_kernels.restype = ctypes.c_char_p
    if (kernels := name_of_kernels().decode()) != os.environ["OPENBLAS_CORETYPE"]:
        sys.exit(f"OpenBLAS took its {kernels} kernels, not {os.environ['OPENBLAS_CORETYPE']}.")


def steps_per_second(job: dict[str, Any]) -> float:
    def make_env() -> gymnasium.Env:
        return gymnasium.make(job["env"])  # HalfCheetah's actions are in [-1, 1] already

    options = job["rltools"]
    per_call = options.get("N_ENVIRONMENTS", 1) * options.get("ON_POLICY_RUNNER_STEPS_PER_ENV", 1)
    settling, calls = job["settled_after"] // per_call, job["steps"] // per_call
    module = getattr(rltools, job["algorithm"])(
        make_env,
        enable_evaluation=False,
        interface_name="rlhydra_benchmark",
        STEP_LIMIT=calls + 1,
        EPISODE_STEP_LIMIT=1000,
        **options,
    )
    require_fast_kernels()
    state = module.State(0)
    for _ in range(settling):
        state.step()
    started = time.perf_counter()
    for _ in range(calls - settling):
        state.step()
    return (calls - settling) * per_call / (time.perf_counter() - started)


if __name__ == "__main__":
    print(steps_per_second(json.loads(sys.argv[1])))
