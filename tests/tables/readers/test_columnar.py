import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from olp._readers.opening import fingerprint
from tests.tables.readers.helpers import cells, opened, read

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
