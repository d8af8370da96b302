import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from tests.tables.readers.helpers import cells, opened, read, write


def test_libsvm_keeps_its_base_and_width_across_blocks(tmp_path, small_blocks):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(200, 6)).astype(float)
    X[:150, [0, 5]] = 0
    y, queries = rng.integers(3, size=200), np.arange(200) // 7 + 2**32
    path = tmp_path / "rows"
    dump_svmlight_file(X, y, str(path), zero_based=True, query_id=queries, comment="a: 0:1")
    with opened(path) as table:
        assert table.index_range(whole=True) == (0, 5)
    chunks = read(path, n_features=6, zero_based=True)
    assert_array_equal(np.vstack([chunk.features.toarray() for chunk in chunks]), X)
    assert (cells(chunks, "label"), cells(chunks, "qid")) == (y.tolist(), queries.tolist())
    assert_array_equal(
        read(path, n_features=3, zero_based=True)[0].features[:9].toarray(), X[:9, :3]
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 1:2", "qid"),
        ("1 qid:1 2:1 1:1", "rising"),
        ("1 qid:1 0:1", "--zero-based"),
        ("1 qid:1 1:x", "x"),
        ("1 qid:1 1:inf", "infinite"),
    ],
)
def test_a_bad_libsvm_row_is_named_by_its_line(tmp_path, row, message):
    content = "# note\n" + "0 qid:1 1:1 # doc\n" * 20 + f"{row}\n" + "0 qid:1 1:1\n" * 20
    with pytest.raises(ValueError, match=f"line 22: .*{message}"):
        read(write(tmp_path, content), n_features=2)


def test_vowpal_wabbit_labels_weights_tags_namespaces_and_values(tmp_path):
    lines = [
        "1 2.5 'first |user age:0.5 male |item:2 price:3 red red",
        "",
        "-1 | age:4  male",
        "0 third|user |item red ",
        "'unlabelled|user male",
    ]
    (chunk,) = read(write(tmp_path, "\n".join(lines)), n_features=1000)
    assert chunk.cells.to_pydict() == {
        "label": ["1", "-1", "0", ""],
        "weight": ["2.5", "1", "1", "1"],
        "tag": ["first", "", "third", "unlabelled"],
    }
    rows = [
        {"user^age": 0.5, "user^male": 1, "item^price": 6, "item^red": 4},
        {"^age": 4, "^male": 1},
        {"item^red": 1},
        {"user^male": 1},
    ]
    expected = np.zeros((4, 1000))
    for row, features in zip(expected, rows, strict=True):
        row[[zlib.crc32(name.encode()) % 1000 for name in features]] = list(features.values())
    assert_array_equal(chunk.features.toarray(), expected)
    assert chunk.place(1).endswith("line 3")


def test_a_word_after_a_colon_is_a_category_as_in_vowpal_wabbit(tmp_path):
    (chunk,) = read(write(tmp_path, "1 |a:2 city:paris age:3 at:12:30\n0 |a city:rome\n"))
    expected = [{"a^city:paris": 2, "a^age": 6, "a^at:12:30": 2}, {"a^city:rome": 1}]
    for row, features in zip(chunk.features, expected, strict=True):
        slots = {zlib.crc32(name.encode()) % 2**18: value for name, value in features.items()}
        assert dict(zip(row.indices, row.data, strict=True)) == slots


@pytest.mark.parametrize(
    "row",
    [
        *("1 a b", "shared |a b", "1:0.5:0.2 |a b", "1 1 0.3 |a b", "1 |a:inf b", "1 | :2"),
        *("1 |a:x b", "1 |a b:", "1 |a b:nan c:d", "1 |a b:1,5"),
    ],
)
def test_a_bad_vowpal_wabbit_row_is_named_by_its_line(tmp_path, small_blocks, row):
    with pytest.raises(ValueError, match=r"line 151: .*LABEL"):
        read(write(tmp_path, "1 |a b\n" * 150 + f"{row}\n1 |a b\n"))


@pytest.mark.parametrize(
    "rows", ["1|New York|3\n0|Rome|4\n", "1 | New York | 3\n0 | Rome | 4\n", "|a b|c\n0|d e|1\n"]
)
def test_a_table_with_bars_is_not_taken_for_vowpal_wabbit_s(tmp_path, rows):
    with opened(write(tmp_path, rows), header=False) as reader:
        assert reader.description == "text separated by bars"
