import json

import pytest

import olp
from olp._readers import records
from olp._readers.base import Request
from tests.tables.readers.helpers import cells, opened, read, write

EVENTS = [
    {"shop": "north }{", "amount": 5, "device": {"os": "a", "screen": {"w": 3}}, "y": False},
    {"amount": 90.5, "y": True, "device": {"os": "b"}, "shop": "2024-01-01"},
    {"shop": None, "amount": 7, "y": False, "device": None, "id": 2**60 + 1},
]
COLUMNS = {
    "shop": ["north }{", "2024-01-01", None],
    "amount": [5, 90.5, 7],
    "device.os": ["a", "b", None],
    "device.screen.w": [3, None, None],
    "y": [False, True, False],
    "id": [None, None, 2**60 + 1],
}
LAYOUTS = {
    "lines": lambda events: "\n".join(map(json.dumps, events)),
    "untidy lines": lambda events: "\ufeff" + " \r\n\r\n".join(map(json.dumps, events)),
    "array": json.dumps,
    "indented array": lambda events: json.dumps(events, indent=2),
    "indented records": lambda events: "\n".join(json.dumps(one, indent=2) for one in events),
    "fenced lines": lambda events: f"```json\n// export\n{LAYOUTS['lines'](events)}\n```\n",
    "fenced array": lambda events: f"```json\n{json.dumps(events, indent=2)}\n```",
    "broken after commas": lambda events: "\n".join(map(json.dumps, events)).replace(", ", ",\n"),
    "broken before commas": lambda events: "\n".join(map(json.dumps, events)).replace(",", "\n ,"),
    "run together": lambda events: "".join(map(json.dumps, events)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_records_in_any_layout(tmp_path, small_blocks, layout):
    path = write(tmp_path, LAYOUTS[layout](EVENTS * 100))
    with opened(path) as reader:
        assert reader.head().cells[:3].to_pydict() == COLUMNS
    chunks = read(path, [], [*COLUMNS, "absent"])
    assert len(chunks) > 3
    assert {name: cells(chunks, name) for name in COLUMNS} == {
        name: values * 100 for name, values in COLUMNS.items()
    }
    assert set(cells(chunks, "absent")) == {None}


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ({"x": 2**53 + 1}, str(2**53 + 1)),
        ({"x": 2**70}, str(2**70)),
        ({"x": "007"}, "007"),
        ({"x": True}, "true"),
        ({"x": "\ud800"}, "?"),
        ({"x": 2, "new": [1]}, 2),
    ],
)
def test_a_late_value_of_another_type_is_kept_exactly(tmp_path, small_blocks, late, expected):
    events = [{"x": 0.5}] * 300 + [late] + [{"x": 0.5}] * 300
    assert cells(read(write(tmp_path, LAYOUTS["lines"](events)), ["x"], []), "x")[300] == expected


def test_arrow_reads_the_blocks_that_hold_nothing_new(tmp_path, small_blocks, monkeypatch):
    with opened(write(tmp_path, LAYOUTS["lines"](EVENTS * 100))) as reader:
        reader.head()
        monkeypatch.setattr(records.json, "loads", None)
        assert cells(reader.chunks(records.Request(["id"])), "id") == COLUMNS["id"] * 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"x": 1}\n' * 200 + '{"x": 1\n{"x": 1}\n', "line 201: this is not JSON"),
        ('{"x": 1}\n' * 200 + "null\n", "line 201: 'null' is not a record"),
        ('{"x": 1}\n' + '{"x":' * 9999 + "1" + "}" * 9999, "line 2: .*too deep"),
        ('{"x": 1}\n{"x":' + "[" * 100 + "]" * 100 + "}", "line 2: .*limit is 100 levels"),
        ("[" + '{"x": 1},' * 200 + '{"x": oops}]', "record 201: this is not JSON"),
        ("[" + '{"x": 1},' * 200 + '{"x": "a', "record 201: the JSON is cut off"),
        ("[" + '{"x": 1},' * 200, "record 201: the JSON is cut off"),
        ('\n# export\n{"x": 1}\n// more\n{"x"}\n', "line 5: this is not JSON"),
        ("[[1, 2], [3, 4]]", "array of something other than records"),
        (json.dumps(dict.fromkeys(range(20_001), 1)), "20,001 columns"),
    ],
    ids=lambda text: text[-25:],
)
def test_bad_json_is_named_by_its_place(tmp_path, small_blocks, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, content))


@pytest.mark.parametrize("n_keys", [15_000, 30_000])
@pytest.mark.parametrize("form", ['{"k%d": 1}\n', '{"a": {"k%d": 1}}\n'])
def test_keys_that_are_really_values_are_refused(tmp_path, form, n_keys):
    with pytest.raises(ValueError, match=f"{n_keys:,} different keys in"):
        read(write(tmp_path, "".join(form % n for n in range(n_keys))))


@pytest.mark.parametrize("first", ['{"x": 1', '{"x": 1,', '{"x": "a', '{"x": oops}'])
def test_a_bad_first_line_leaves_the_others_lines(tmp_path, first):
    with opened(write(tmp_path, first + '\n{"x": 2}\n'), lenient=True) as reader:
        chunks = list(reader.chunks(Request(["x"], ["x"])))
    assert "line 1: this is not JSON" in chunks[0].fault
    assert cells(chunks, "x") == [2]


def test_a_key_that_comes_late_is_reported(tmp_path, small_blocks):
    events = [{"x": 1, "none": None}] * 300 + [{"x": 1, "a": {"b": "c"}, "list": [1]}] * 2
    path = write(tmp_path, LAYOUTS["lines"](events + [{"x": 1}] * 300))
    chunk = next(chunk for chunk in read(path, ["x"], []) if chunk.unasked)
    assert list(chunk.unasked) == ["a.b"]
    assert chunk.place(chunk.unasked["a.b"]).endswith("line 301")
    with pytest.raises(ValueError, match=r"line 301: .*'a.b'.*columns="):
        list(olp.read_table(path))
    frames = olp.read_table(path, columns=["a.b"])
    assert [row for frame in frames for row in frame["a.b"].dropna().index] == [300, 301]


def test_a_key_may_change_its_case_in_mid_file(tmp_path, small_blocks):
    events = [{"x" if n < 105 else "X ": n, "y": "a", "Y": "b"} for n in range(300)]
    chunks = read(write(tmp_path, LAYOUTS["lines"](events)), ["x"], ["y"])
    assert (cells(chunks, "x"), set(cells(chunks, "y"))) == (list(range(300)), {"a"})
