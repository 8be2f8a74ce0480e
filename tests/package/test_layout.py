"""What import-linter cannot see: that these packages load no TensorFlow when they are imported."""

from pathlib import Path

from support import succeeds

SCRIPT = """
import importlib, pkgutil, sys
import rlhydra.train
for name in ("cli", "config", "runs", "analysis", "launchers"):
    package = importlib.import_module(f"rlhydra.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"rlhydra.{name}."):
        importlib.import_module(module.name)
print(*sys.modules)
"""


def test_commands_config_runs_analysis_and_launchers_import_no_tensorflow():
    Path("script.py").write_text(SCRIPT)
    loaded = set(succeeds(module="script").split())
    assert {"rlhydra.launchers.slurm.job", "rlhydra.cli.main"} <= loaded
    assert not loaded & {"tensorflow", "tf_agents", "reverb"}
