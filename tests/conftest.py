import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from rlhydra.backend.simulators import choose_mujoco_renderer
from rlhydra.backend.startup import start_tensorflow
from rlhydra.redaction import forget_secrets

start_tensorflow(threads=2)
choose_mujoco_renderer()  # a process keeps the one of its first import, whichever test made that
pytest_plugins = ["slurm_cluster"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    from support import shared_folder

    shared_folder()  # before the other processes start, so that they inherit it


def pytest_collection_modifyitems(items):
    """The long tests first, or one of them would end the run alone with a core idle."""
    long = (
        "test_sites",
        "test_slurm",
        "test_population",
        "test_search",
        "test_sweeps",
        "test_faults",
        "test_processes",
    )
    items.sort(key=lambda item: item.path.stem not in long)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    forget_secrets()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))


@pytest.fixture(autouse=True)
def forgets_users_modules(tmp_path):
    """Tests write modules of the same names, so none may find the one that another imported."""
    before = set(sys.modules)
    yield
    folders = (str(tmp_path), str(Path(__file__).parents[1] / "docs"))
    for name in set(sys.modules) - before:
        known = getattr(sys.modules[name], "__dict__", {})  # getattr would load a lazy module
        if str(known.get("__file__")).startswith(folders):
            del sys.modules[name]


def pytest_terminal_summary(terminalreporter):
    if _unexcused_skips(terminalreporter):
        terminalreporter.write_line("FAILED: no test may skip when RLHYDRA_NO_SKIPS is set")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and _unexcused_skips(reporter):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _unexcused_skips(reporter):
    skipped = reporter.stats.get("skipped", []) if os.environ.get("RLHYDRA_NO_SKIPS") else []
    return [report for report in skipped if "optional:" not in str(report.longrepr)]
