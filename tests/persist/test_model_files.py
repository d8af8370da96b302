import os
import pickle
import pickletools
import struct

import numpy as np
import pytest

import olp
from olp._base.state import FORMAT
from olp._store.model_file import read_model_file, write_model_file
from olp.buffers import RSx2
from tests.buffers.test_buffers import EveryThird
from tests.cli.helpers import run, sales
from tests.estimators.common import assert_same_state, stream
from tests.persist.write_fixtures import CASES, learned

X, Y = stream()


@pytest.fixture
def path(tmp_path):
    olp.AUCClassifier(random_state=0).fit(X, Y).save(tmp_path / "model.olp")
    return tmp_path / "model.olp"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_pickles_name_no_private_module(name):
    pickled = pickle.dumps(learned(name))
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert "olp" in texts
    assert not [text for text in texts if text.startswith("olp.") and "._" in text]


def test_plain_data_comes_back_as_it_was(tmp_path):
    contents = {
        "arrays": [
            np.array(["é", "ab"]),
            np.zeros((0, 3)),
            np.array(2.5),
            np.eye(2, dtype=">f4").T,
        ],
        "format": 1,
        "odd": {"$": (1, np.inf), 2**70: None, "\ud800": True},
    }
    write_model_file(tmp_path / "file", contents)
    np.testing.assert_equal(read_model_file(tmp_path / "file"), contents)


def test_settings_come_back(tmp_path):
    params = {"buffer": RSx2(), "norm": np.inf, "buffer_size": np.int64(9), "pos_label": "b"}
    model = olp.AUCClassifier(random_state=np.random.RandomState(0), **params)
    model.fit(X, np.array(["a", "b"], dtype=object)[Y]).save(tmp_path / "model.olp")
    loaded = olp.load(tmp_path / "model.olp")
    assert repr(loaded) == repr(olp.AUCClassifier(**params | {"buffer_size": 9}))
    assert loaded.classes_.dtype == object
    assert_same_state(loaded, model)


def test_a_users_policy_is_handed_in(tmp_path, path):
    model = olp.AUCClassifier(buffer=EveryThird(), buffer_size=16, random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="built-in policy"):
        olp.load(path, policy=EveryThird())
    model.save(path)
    with pytest.raises(ValueError, match=r"'EveryThird'.*policy="):
        olp.load(path)
    assert_same_state(
        olp.load(path, policy=EveryThird()).partial_fit(X, Y), model.partial_fit(X, Y)
    )


def with_field(data, offset, value):
    return data[:offset] + struct.pack("<Q", value) + data[offset + 8 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not an olp model"),
        (lambda data: pickle.dumps(olp.AUCClassifier()), "not an olp model"),
        (lambda data: data.replace(b"\r\n", b"\n"), "not an olp model"),
        (lambda data: data[:5], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data + b"\0", "corrupt"),
        (lambda data: with_field(data, 8, FORMAT + 1), "newer olp"),
        (lambda data: with_field(data, 24, 2**50), "limit"),
    ],
)
def test_a_damaged_file_says_what_is_wrong(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        olp.load(path)


def test_no_flipped_bit_goes_unnoticed(path):
    data = path.read_bytes()
    for place in [*range(40), *range(40, len(data), 211), len(data) - 1]:
        path.write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(ValueError, match=r"corrupt|cut off|newer|not an olp"):
            olp.load(path)


def solver_of(contents):
    return contents["fitted"]["model"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda c: c.update(estimator="load"),
        lambda c: c["settings"].update(trackers=[{"class": "os.system", "params": {}}]),
        lambda c: c["settings"].update(buffer_size=10**12),
        lambda c: c["fitted"].update(width=3),
        lambda c: c["fitted"].update(width=10**10),
        lambda c: c.pop("fitted"),
        lambda c: c["fitted"]["constants"].update(max_block_rows=-1),
        lambda c: solver_of(c)["reservoir"].update(filled=np.array([10**6, 0])),
        lambda c: solver_of(c)["model"].update(whitening=np.zeros(2)),
    ],
)
def test_contents_that_are_not_a_models_are_refused_despite_the_checksum(path, edit):
    contents = read_model_file(path)
    edit(contents)
    write_model_file(path, contents)
    with pytest.raises(ValueError, match="Cannot load"):
        olp.load(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.olp"):
        olp.AUCClassifier().fit(X[:50], Y[:50]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("current.olp")).symlink_to(path)
    olp.AUCClassifier().fit(X[:50], Y[:50]).save(link)
    assert olp.load(path).n_samples_seen_ == 50
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize("name", ["模" * 81 + ".olp", "m" * 255], ids=["chinese", "longest"])
def test_the_longest_names_can_be_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales().to_csv("rows.csv", index=False)
    for _ in range(2):  # the second run keeps its checkpoints beside the first one's model
        run("train rows.csv --target label --checkpoint-every 200 --model", name)
    assert olp.load(name).n_samples_seen_ == 600
    run("predict rows.csv --model", name, "-o", name[:-1] + "2")
    (previous,) = tmp_path.glob("*.previous")  # the first run's model
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"rows.csv", name, name[:-1] + "2", previous.name}
