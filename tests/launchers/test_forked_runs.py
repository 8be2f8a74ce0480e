"""A local sweep's runs, which are forked from a process that has imported TensorFlow."""

import json
from pathlib import Path

from fakes import succeeded
from forked import forked
from support import OWN_ENV, result, strays, tiny_sweep, unbroken, wait_until

from rlhydra.runs.directory import RunDirectory

TELLING = """
import json, os, psutil, sys, toy_envs
parent = psutil.Process().parent()
if "fork_server" in " ".join(parent.cmdline()):
    with open(f"{os.getpid()}.json", "w") as file:
        json.dump([parent.pid, sys.argv[0].rpartition("/")[2], "tensorflow" in sys.modules], file)
class Own(toy_envs.Drift): pass
"""


def test_learners_and_workers_share_one_import_and_have_the_weights_of_a_run_alone():
    Path("own_env.py").write_text(TELLING)
    succeeded(forked(*tiny_sweep(*OWN_ENV, "compute=local", "seed=0,1")))
    told = [json.loads(file.read_text()) for file in Path().glob("*.json")]
    # Each has imported the user's module itself, so their server had not.
    server = told[0][0]
    roles = ["background.py"] * 2 + ["worker_process.py"] * 2
    assert sorted(told) == [[server, role, True] for role in roles]
    [first] = Path("sweep").glob("*seed=0")
    assert result(RunDirectory(first)) == result(unbroken())
    wait_until(lambda: not strays(), seconds=10)
