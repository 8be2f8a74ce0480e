"""The process that a local sweep's learners and workers are forked from.

It imports libraries and our own modules, but runs no operation and none of the user's code.
"""

import gc
import importlib
import os
import sys

from rlhydra.backend.startup import import_for_a_run
from rlhydra.system.forking import serve

_FOR_ANY_RUN = ("launchers.roles.learner_process", "engine.assembly", "workers.remote")
_FOR_TENSORFLOW = ("engine.agent_model", "workers.agent_actor")


def main() -> None:
    serving_end, asking_end, *with_tensorflow = sys.argv[1:]
    before = dict(os.environ)
    if with_tensorflow:
        import_for_a_run(logged=True)
    for module in (*_FOR_ANY_RUN, *(_FOR_TENSORFLOW if with_tensorflow else ())):
        importlib.import_module(f"rlhydra.{module}")
    gc.freeze()  # or each fork's collector would copy every page that it visits
    serve(int(serving_end), int(asking_end), before)


if __name__ == "__main__":
    main()
