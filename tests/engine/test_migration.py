"""Checkpoints of earlier formats. test_release.py resumes the whole runs that they are from."""

import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from broken_migrations import results_after
from hydra.utils import get_class
from small_buffers import blocks_of, small_buffer
from support import TESTS, fitted, isolated, make_agent, modification_times, succeeds

from rlhydra.buffers.packed import Packer
from rlhydra.building.agent import acting_variables, build_agent
from rlhydra.engine.checkpointing import LearnerState
from rlhydra.engine.components import build_buffer
from rlhydra.engine.migration import _rows_in_reverb, load_replay
from rlhydra.engine.normalization import Statistics
from rlhydra.engine.saved_agent import SavedAgent
from rlhydra.envs.probe import probe
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.migrate import _LATER_AGENT_KEYS
from rlhydra.system.arrays import from_bytes

STORED = TESTS / "stored"
MORE = {"sac": ["agent.critics=3", "agent.policy_delay=2"]}


@pytest.mark.parametrize("folder", sorted(STORED.glob("c98741b/agents/*")), ids=lambda f: f.name)
def test_every_stored_network_and_optimiser_finds_its_place(folder):
    agent = make_agent(*fitted(folder.name), "agent.hidden=[4]", *MORE.get(folder.name, ()))
    SavedAgent(agent).read(folder, Statistics(), traced=False)
    state = from_bytes((folder / "learner.msgpack").read_bytes(), LearnerState)
    np.testing.assert_equal([v.numpy() for v in acting_variables(agent)], state.weights[-1])
    for name in ("actor_optimizer", "critic_optimizer"):
        assert not hasattr(agent, name) or getattr(agent, name).iterations >= state.updates // 3
    stored = tf.train.load_checkpoint(str(folder / "agent"))
    kernels = {
        stored.get_tensor(key).tobytes()
        for key in stored.get_variable_to_shape_map()
        if key.endswith("kernel/.ATTRIBUTES/VARIABLE_VALUE")
    }
    assert kernels == {v.numpy().tobytes() for v in agent.variables if "kernel" in v.name}


def migrated(name):
    run = RunDirectory(shutil.copytree(STORED / "format1" / name, "run"))
    config, checkpoint = run.config(), run.checkpoints / "000001"
    spaces, before = probe(config), modification_times("run")
    buffer = build_buffer(config, spaces, build_agent(config, spaces))
    load_replay(checkpoint, buffer)
    assert modification_times("run") == before
    return buffer, checkpoint


def assert_holds(buffer, rows):
    found = buffer.read(np.arange(len(rows)))
    for name, values in Packer(buffer.columns, buffer.view, 0).unpack(rows).items():
        np.testing.assert_array_equal(found[name], values)


@pytest.mark.parametrize("name", ["sac", "sac_n_step"])
def test_a_ring_of_format_1_gives_the_same_items_oldest_first(name):
    buffer, checkpoint = migrated(name)
    content = (checkpoint / "replay.bin").read_bytes()
    added, width = np.frombuffer(content[:16], "<i8")
    rows = np.frombuffer(content[16:], np.uint8).reshape(-1, width)
    assert len(buffer) == len(rows) and (added > len(rows)) == (name == "sac_n_step")
    assert_holds(buffer, rows[np.arange(added - len(rows), added) % len(rows)])


def test_reverbs_rows_of_format_1_keep_their_priorities():
    buffer, checkpoint = migrated("dqn_prioritized_pixels")
    rows, priorities = _rows_in_reverb(checkpoint)
    assert len(buffer) == len(rows) == 100 and len(set(priorities)) > 20
    assert_holds(buffer, rows)
    np.testing.assert_allclose(buffer._masses.values, priorities**0.6, rtol=1e-6)
    # Items of two steps: an observation comes two rows after the one that led to it.
    items = buffer.read(np.arange(100))
    goes_on = (items["next_observation0"][:-2] == items["observation0"][2:]).reshape(98, -1).all(1)
    assert goes_on.mean() > 0.3


def test_sequences_of_format_1_keep_their_padding_and_go_on_with_the_pending_steps(tmp_path):
    blocks = list(blocks_of([[(3, "terminated"), (6, "truncated")], []], 5))
    old, new, unbroken = (small_buffer(2, 5, 400, length=4) for _ in range(3))
    packer = Packer(old.columns, old.view, 2)
    rows = np.concatenate([packer.pack(segments) for segments in blocks[:5]])
    packer.save(tmp_path)
    header = np.array(rows.shape, "<i8").tobytes()
    (tmp_path / "replay.bin").write_bytes(header + rows.tobytes())
    load_replay(tmp_path, new)
    for at, segments in enumerate(blocks):
        unbroken.add(segments)
        if at >= 5:
            new.add(segments)
    assert len(new) == len(unbroken)
    np.testing.assert_equal(*(b.read(np.arange(len(new))) for b in (new, unbroken)))


def test_a_migration_that_is_killed_or_fills_the_disk_loses_nothing():
    """`make faults` draws many more."""
    unbroken, *others = results_after("format1/sac_n_step", [("kill", 0.8), ("full disk", 0.7)])
    assert others == [unbroken] * 2
    assert RunDirectory("run").manifest().format_version == 3


def test_commands_that_only_read_work_in_a_read_only_folder():
    shutil.copytree(STORED / "format1/sweep", "sweep")
    script = "import sys\nfrom rlhydra.cli.main import main\nfor line in sys.argv[1:]:\n"
    script += "    sys.argv[1:] = line.split()\n    try: main()\n"
    script += "    except SystemExit as end: assert not end.code, line"
    Path("script.py").write_text(script)
    lines = ["status sweep", "diff sweep/seed=0 sweep/seed=1", "clean sweep --dry-run"]
    lines += ["evaluate sweep/seed=0 --episodes=1", "export sweep/seed=0 --out=out"]
    lines += ["collect sweep/seed=0 --replay --out=data"]
    mount = ["sh", "-c", 'mount --bind -o ro sweep sweep && "$@"', "sh"]
    succeeds(
        *lines, "report sweep --out=report", module="script", prefix=[*isolated("--mount"), *mount]
    )


@pytest.mark.parametrize("target", _LATER_AGENT_KEYS)
def test_a_stored_subclass_gets_the_later_keys_as_its_bases_defaults(target):
    parameters = inspect.signature(get_class(target)).parameters
    later = _LATER_AGENT_KEYS[target]
    assert {name: parameters[name].default for name in later} == later
