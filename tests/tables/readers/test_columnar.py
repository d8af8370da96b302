import datetime
from decimal import Decimal
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from olp._readers.opening import fingerprint
from tests.tables.readers.helpers import cells, opened, read, write

TYPED = {
    "id": [2**60 + 1, None],
    'c"; --': [Decimal("1.50"), Decimal("2.25")],
    "wait": [datetime.timedelta(hours=3), None],
    "bytes": [b"\xff", b""],
    "list": [[1], []],
}


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("save", [parquet.write_table, feather.write_feather, write_stream])
def test_types_are_kept_and_records_are_flattened(tmp_path, save):
    path = tmp_path / "id=9" / "d[1].data"
    path.parent.mkdir()
    save(pa.table({**TYPED, "device": [{"os": "a", "w": 1}, None]}), path)
    with opened(path) as reader:
        assert reader.columns == [*TYPED, "device.os", "device.w"]
    (chunk,) = read(path, [], [*TYPED, "device.os"])
    assert chunk.cells.to_pydict() == {**TYPED, "device.os": ["a", None]}
    assert chunk.place(1).endswith("d[1].data, row 2")


def test_a_folder_is_read_in_order_with_its_partitions(tmp_path, small_blocks):
    days, shops = [2] * 50 + [10] * 50, ["007"] * 30 + ["a/b"] * 20 + [None] * 50
    table = pa.table({"x": range(100), "day": days, "shop": shops})
    parquet.write_to_dataset(table, tmp_path / "d", ["day", "shop"])
    (tmp_path / "d" / "_SUCCESS").touch()
    chunks = read(tmp_path / "d", ["x"], ["day", "shop"])
    assert cells(chunks, "x") == list(range(100))
    assert (cells(chunks, "day"), cells(chunks, "shop")) == (list(map(str, days)), shops)
    assert "day=10" in chunks[1].place(12)
    assert chunks[1].place(12).endswith("row 3")
    assert cells(read(tmp_path / "d", [], ["day"]), "day") == list(map(str, days))


def test_files_of_a_folder_may_differ_in_columns_and_types(tmp_path):
    parquet.write_table(pa.table({"x": [2**60 + 1]}), tmp_path / "a")
    before = fingerprint(str(tmp_path))
    parquet.write_table(pa.table({"y": ["new"], "x": [0.5]}), tmp_path / "b")
    chunks = read(tmp_path, texts=["y"])
    assert (cells(chunks, "x"), cells(chunks, "y")) == ([2**60 + 1, 0.5], [None, "new"])
    assert fingerprint(str(tmp_path)) != before


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv", "a.csv is not"), ("_delta_log/0", "Delta")]
)
def test_a_folder_of_something_else_is_refused(tmp_path, name, message):
    parquet.write_table(pa.table({"x": [1]}), tmp_path / "a")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("x\n1\n")
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


def joined(tmp_path, save, *tables):
    paths = [tmp_path / str(number) for number in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        save(pa.table(table), path)
    return write(tmp_path, b"".join(path.read_bytes() for path in paths))


def test_arrow_streams_may_be_joined(tmp_path):
    path = joined(tmp_path, write_stream, {"x": [1], "y": ["a"]}, {"y": ["b"], "x": [2.5]})
    assert (cells(read(path), "x"), cells(read(path), "y")) == ([1, 2.5], ["a", "b"])
    with pytest.raises(ValueError, match="damaged Arrow"):
        read(write(tmp_path, path.read_bytes()[:-30]))
    with pytest.raises(ValueError, match="different columns"):
        read(joined(tmp_path, write_stream, {"x": [1]}, {"y": [2]}))


@pytest.mark.parametrize("lengths", [(3, 3), (3, 500), (500, 3)])
@pytest.mark.parametrize("save", [parquet.write_table, feather.write_feather])
def test_joined_files_with_footers_are_refused(tmp_path, save, lengths):
    with pytest.raises(ValueError, match=r"several files joined|damaged"):
        read(joined(tmp_path, save, *({"x": range(length)} for length in lengths)))


def test_the_first_and_last_days_of_int96(tmp_path):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    parquet.write_table(pa.table({"x": days}), tmp_path / "d", **options)
    assert cells(read(tmp_path / "d"), "x") == days


@pytest.mark.parametrize(
    "save",
    [partial(parquet.write_table, row_group_size=100), parquet.write_table, write_stream],
    ids=["three groups", "one group", "stream"],
)
def test_small_dictionaries_whose_union_is_large(tmp_path, save):
    names, indices = [f"n{n}" for n in range(300)], pa.array(range(100), pa.int8())
    parts = [pa.DictionaryArray.from_arrays(indices, names[at : at + 100]) for at in (0, 100, 200)]
    records = [pa.StructArray.from_arrays([part], ["b"]) for part in parts]
    save(pa.table({"x": pa.chunked_array(parts), "a": pa.chunked_array(records)}), tmp_path / "d")
    (chunk,) = read(tmp_path / "d", texts=["a.b"])
    assert chunk.cells.combine_chunks().to_pydict() == {"x": names, "a.b": names}


@pytest.mark.parametrize("is_known", [True, False], ids=["to this process", "by its notes"])
def test_a_period_of_pandas_is_its_first_moment(tmp_path, is_known):
    pd.DataFrame({"x": pd.PeriodIndex(["2024-02", None], freq="M")}).to_parquet(tmp_path / "d")
    kind = parquet.read_schema(tmp_path / "d").field("x").type
    pa.unregister_extension_type("pandas.period")
    try:
        if is_known:
            pa.register_extension_type(kind)
        assert cells(read(tmp_path / "d"), "x") == [datetime.datetime(2024, 2, 1), None]
    finally:
        if not is_known:
            pa.register_extension_type(kind)
