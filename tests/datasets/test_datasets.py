"""Reading and checking datasets."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from logged_data import d4rl_arrays, episodes, write_brac, write_hdf5, write_minari, write_npz
from msgspec.structs import replace
from shortcuts import train_unsaved
from support import REPOSITORY, configure, fitted, make_agent, minibatches, rows

from rlhydra.engine.components import build_buffer
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError

REAL = REPOSITORY.parent / "shared/data"
needs_real_data = pytest.mark.skipif(
    not REAL.exists(), reason="optional: the real datasets are not here"
)


composed = functools.cache(configure)


def load(path, *overrides):
    """Without trying the environment's steps first."""
    config = composed(*fitted("bc"), "env.replayable=false", *overrides)
    named = replace(config.dataset, path=None if path is None else str(path))
    return read_inputs(replace(config, dataset=named)).dataset


def transitions(selection):
    table, chosen = selection.table, selection.training
    columns = [
        table.observation[0][chosen],
        table.action[chosen],
        table.reward[chosen],
        table.terminated[chosen],
    ]
    return np.column_stack(
        [*columns, table.next_observations(chosen)[0], table.next_actions(chosen)]
    )


def expected_transitions(logged):
    return np.array(
        [
            np.hstack(
                [
                    e["observations"][t],
                    action,
                    e["rewards"][t],
                    e["terminations"][t],
                    e["observations"][t + 1],
                    e["actions"][min(t + 1, len(e["actions"]) - 1)],
                ]
            )
            for e in logged
            for t, action in enumerate(e["actions"])
        ]
    )


def test_the_same_transitions_in_arrays_and_in_episodes_give_the_same_weights():
    # The next test has the other formats, which become the same table as arrays do.
    paths = [write_npz(d4rl_arrays()), write_minari(episodes())]
    settings = [
        *fitted("brac"),
        "agent.divergence=wasserstein",
        "train.updates=20",
        "eval.episodes=1",
    ]
    runs = [
        train_unsaved(*settings, f"dataset.path={p}", f"run_dir=run{i}")
        for i, p in enumerate(paths)
    ]
    assert len({run.manifest().weights_sha256 for run in runs}) == 1
    last = rows(runs[-1])[-1]  # Minari's has references of its own
    assert last["eval/normalized_return"] == pytest.approx((last["eval/return"] + 200) / 4)
    assert last["eval/main/return"] == last["eval/return"] != last["eval/max_q/return"]


def test_every_way_of_writing_them_reads_as_the_same_transitions(monkeypatch):
    arrays = d4rl_arrays()
    columns = {key: a.astype(np.float64).reshape(len(a), -1) for key, a in arrays.items()}
    unmarked = {key: array for key, array in arrays.items() if key != "timeouts"}
    prefix, minari = write_brac(arrays, spare=9), write_minari(episodes())
    paths = [write_hdf5(columns, "no-suffix"), write_npz(columns), write_hdf5(unmarked)]
    paths += [prefix, f"{prefix}.index", "brac", write_brac(arrays, "ring/data", position=40)]
    for path in (*paths, minari, f"{minari}/data/main_data.hdf5"):
        np.testing.assert_array_equal(
            transitions(load(path)), expected_transitions(episodes()), path
        )
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    assert len(load(None, "dataset.path=null", "dataset.id=toy-v0").training) == 112


@pytest.mark.parametrize("timeouts", [True, False])
def test_without_next_observations_no_transition_joins_two_episodes(timeouts):
    logged = episodes([4, 3, 4, 2, 3])
    arrays = d4rl_arrays(logged)
    del arrays["next_observations"]
    if not timeouts:
        del arrays["timeouts"]
    found = transitions(load(write_npz(arrays), "dataset.max_episode_steps=4"))
    expected = np.delete(expected_transitions(logged), [3, 10, 15], 0)  # the time-outs
    going_on = expected[:, 5] == 0
    np.testing.assert_array_equal(found[:, :6], expected[:, :6])
    np.testing.assert_array_equal(found[going_on, 6:8], expected[going_on, 6:8])
    np.testing.assert_array_equal(found[~going_on, 6:8], found[~going_on, :2])


def test_an_episode_with_5_actions_and_5_observations_is_named(monkeypatch):
    logged, warnings = episodes([4, 3, 5]), []
    logged[2]["observations"] = logged[2]["observations"][:5]
    monkeypatch.setattr(
        "rlhydra.datasets.minari.log.warning", lambda text, *a: warnings.append(text % a)
    )
    found = transitions(load(write_minari(logged)))
    np.testing.assert_array_equal(found[:, :8], expected_transitions(episodes([4, 3, 5]))[:-1, :8])
    assert "no final observation in episode 2. The last step of each is left out" in warnings[0]


def changed(key, change):
    arrays = d4rl_arrays()
    arrays[key] = change(arrays[key])
    return {name: array for name, array in arrays.items() if array is not None}


def with_row_40(value):
    return lambda array: np.concatenate([array[:40], array[40:41] * 0 + value, array[41:]])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (changed("rewards", lambda _: None), "lacks rewards"),
        (changed("actions", lambda a: a[1:]), "unequal lengths: observations 112, actions 111"),
        (
            changed("rewards", with_row_40(np.nan)),
            "rewards hold NaN or infinity in row 40, episode 1",
        ),
        (
            changed("actions", with_row_40(0.3)),
            "the action in row 40 is 0.3 on axis 0, out of bounds",
        ),
        (
            changed("actions", lambda a: a[:, :1]),
            "actions have the shape (1,), the environment's (2,)",
        ),
        (changed("terminals", with_row_40(0.5)), "terminals must be 0 or 1, but row 40 is 0.5"),
        (changed("rewards", lambda a: np.c_[a, a]), "not [N] or [N, 1]"),
        ({key: array[:0] for key, array in d4rl_arrays().items()}, "holds no transitions"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_content_names_the_file_and_the_cause(arrays, cause):
    for write in (write_npz, write_hdf5):
        with pytest.raises(ConfigError, match=rf"Dataset data\.\w+: .*{re.escape(cause)}"):
            load(write(arrays))


def test_d4rls_ant_is_told_apart_from_todays_and_the_cure_fits():
    arrays = d4rl_arrays() | {"actions": np.zeros((112, 8))}
    path = write_npz(
        arrays | dict.fromkeys(("observations", "next_observations"), np.ones((112, 111)))
    )
    with pytest.raises(ConfigError, match="D4RL's Ant has") as refusal:
        load(path, "env.id=Ant-v5")
    load(path, *str(refusal.value).rpartition("; use ")[2].split())


def test_files_that_cannot_be_read_or_held_name_the_cause(monkeypatch):
    arrays = d4rl_arrays()
    files = {write_npz(arrays): "data.npz", write_hdf5(arrays): "data.hdf5"}
    files[write_brac(arrays)] = "brac/data.data-00000-of-00001"
    files[write_minari(episodes())] = "minari/toy-v0/data/main_data.hdf5"
    for path, file in files.items():
        with pytest.raises(
            ConfigError, match=r"observations have the shape \(2,\), the environment's \(3,\)"
        ):
            load(path, "env.id=Pendulum-v1")
        with monkeypatch.context() as patch, pytest.raises(ConfigError, match="GB of memory"):
            patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1, total=9))
            load(path)
        Path(file).write_bytes(Path(file).read_bytes()[:1500])
        with pytest.raises(ConfigError, match=f"{path}.*truncated"):
            load(path)
    Path("empty").touch()
    Path("notes").write_text("hello")
    pickled = write_npz(arrays | {"rewards": np.array([print] * 112)}, "pickled.npz")
    causes = {
        "empty": "is an empty file",
        "notes": "is not Minari",
        "gone": "does not exist",
        pickled: "allow_pickle",
    }
    for path, cause in causes.items():
        with pytest.raises(ConfigError, match=f"Dataset {path}: .*{cause}"):
            load(path)


def test_subsets_shuffle_whole_blocks_and_validation_takes_whole_episodes():
    path = write_npz(d4rl_arrays())
    assert load(path, "dataset.n_train=7").training.tolist() == list(range(7))
    blocks = [
        block * 25 + step for block in np.random.RandomState(0).permutation(4) for step in range(25)
    ]
    shuffled = [path, "dataset.shuffle_steps=25", "seed=5"]
    assert load(*shuffled).training.tolist() == [*blocks, *range(100, 112)]
    assert load(*shuffled, "dataset.use_run_seed=true").training[:100].tolist() != blocks
    with pytest.raises(ConfigError, match="112 transitions, fewer than"):
        load(path, "dataset.n_train=113")

    split = load(path, "dataset.validation_share=0.5")
    used, held = (set(split.table.episodes()[part]) for part in (split.training, split.validation))
    assert (len(used), len(held), used & held) == (2, 2, set())
    assert sorted([*split.training, *split.validation]) == list(range(112))


def test_a_batch_holds_actions_in_the_agents_units():
    settings = [
        *fitted("brac"),
        f"dataset.path={write_npz(d4rl_arrays())}",
        "agent.divergence=dual_kl",
    ]
    config = configure(*settings)
    inputs = read_inputs(config)
    buffer = build_buffer(
        config, inputs.spaces, make_agent(*settings), inputs.dataset.table, np.array([49])
    )
    [arrays] = buffer.sample(1, np.random.default_rng(0))
    now, chosen, then = minibatches(buffer, arrays)[0].experience
    episode = episodes()[1]
    np.testing.assert_allclose(
        chosen.action[0], (episode["actions"][-1] - [0, 5]) / [0.2, 5], rtol=1e-5
    )
    np.testing.assert_array_equal(
        [now.observation[0], then.observation[0]], episode["observations"][-2:]
    )
    assert (then.reward[0], then.discount[0], len(chosen.info["fresh"])) == (
        episode["rewards"][-1],
        0,
        2,
    )


@needs_real_data
def test_bracs_own_dataset():
    settings = [f"dataset.path={REAL}/brac/data", "env.id=HalfCheetah-v5"]
    table = load(REAL / "brac/data", *settings).table
    returns = np.bincount(table.episodes(), table.reward)
    assert len(table.reward) == 10_000 and not table.terminated.any()
    means = [part.mean() for part in np.split(returns, [2, 6])]
    np.testing.assert_allclose([len(returns), *means], [10, -240, 4450, 2400], rtol=0.05)
    last = rows(train_unsaved(*fitted("bc"), *settings, "eval.every=0", "eval.episodes=1"))[-1]
    assert last["eval/normalized_return"] == pytest.approx(
        (last["eval/return"] + 280.178953) / 124.15178953
    )


@needs_real_data
def test_minaris_door_dataset(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(REAL / "minari"))
    settings = ["dataset.path=null", "dataset.id=D4RL/door/human-v2", "env.id=none"]
    found = load(None, *settings)
    assert (len(set(found.table.episodes()[found.training])), len(found.training)) == (25, 6729)
    assert (found.spaces.leaves[0].shape, found.spaces.action.shape) == ((39,), (28,))
    first, *_, last = rows(train_unsaved(*fitted("bc"), *settings))
    assert last["agent/log_likelihood"] > first["agent/log_likelihood"]
