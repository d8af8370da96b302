"""Tables of every column type, with gaps and extreme values, and every way to hand one over."""

import csv
import io
import json
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

N_ROWS = 90
WORDS = [
    "win",
    "a",
    "free",
    "prize",
    "now",
    "call",
    "me",
    "when",
    "you",
    "get",
    "home",
    "ok",
    "später",
    "你好",
    "£100",
    "08001234567",
    "!",
]
NAMES = [
    "Oslo",
    " oslo ",
    "São Paulo",
    "SÃO  PAULO",
    'say "hi"',
    "a,b",
    "x" * 90,
    "7",
    "-1.5",
    "e5",
]
INDIA = timezone(timedelta(hours=5.5))


def _moments(rng, step, extremes=()):
    days = [
        datetime(1965, 3, 1) + int(n) * step
        for n in rng.integers(2e9 // step.total_seconds(), size=20)
    ]
    return [*days, *extremes]


def columns_of(rng):
    """Name: (kind, Arrow type, values to draw from)."""
    second, micro = timedelta(seconds=1), timedelta(microseconds=1)
    ends = [datetime(1, 1, 3), datetime(9999, 12, 31, 23, 59, 59)]
    spans = [timedelta(seconds=int(n)) for n in rng.integers(-1e6, 1e8, 20)]
    sentences = [" ".join(rng.choice(WORDS, rng.integers(5, 12))) for _ in range(500)]
    cents = [Decimal(n).scaleb(-2) for n in (1, 115, -7, 10**24 + 1)]
    long_ids = [Decimal(f"{10**22 + n}.00") for n in (1, 2)]
    zoned = [moment.replace(tzinfo=UTC) for moment in _moments(rng, second)]
    return {
        "float": ("number", pa.float64(), [*rng.normal(size=20).tolist(), 0.0, -1e150, 1e-300]),
        "float32": ("number", pa.float32(), (rng.integers(-99, 99, 20) / 8).tolist()),
        "int8": ("number", pa.int8(), [-128, 0, 1, 127]),
        "int": ("number", pa.int64(), [-(2**53), 0, 7, 2**53]),
        "decimal": ("number", pa.decimal128(30, 2), cents),
        "bool": ("number", pa.bool_(), [False, True]),
        **{f"span_{unit}": ("number", pa.duration(unit), spans) for unit in ("s", "ms", "ns")},
        "day": ("date", pa.date32(), [moment.date() for moment in _moments(rng, second, ends)]),
        "second": ("date", pa.timestamp("s"), _moments(rng, second, ends)),
        "micro": ("date", pa.timestamp("us"), _moments(rng, micro, [ends[1] + 999_999 * micro])),
        "nano": ("date", pa.timestamp("ns"), _moments(rng, micro)),
        "zoned": ("date", pa.timestamp("us", "America/New_York"), zoned),
        "name": ("category", pa.string(), NAMES),
        "coded": ("category", pa.dictionary(pa.int8(), pa.int64()), [3, 10, -4]),
        "id": ("category", pa.int64(), [2**60 + 1, 2**60 + 2, -(2**63), 5]),
        "unsigned": ("category", pa.uint64(), [2**64 - 1, 2**64 - 2, 0]),
        "long_id": ("category", pa.decimal128(30, 2), long_ids),
        "grade": ("category", pa.float32(), [0.1, 2.0, -7.3]),
        "flag": ("category", pa.bool_(), [False, True]),
        "bytes": ("category", pa.binary(), [b"abc", b"\x00\x01", b"\x01\x00", b"\xff"]),
        "uuid": ("category", pa.string(), [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(4)]),
        "shift": ("category", pa.timestamp("s", "Asia/Kolkata"), zoned[:4]),
        "birthday": ("category", pa.date32(), [date(1999, 1, 2), date(2001, 12, 31)]),
        "stay": ("category", pa.duration("ms"), spans[:3]),
        "opens": ("category", pa.time64("us"), [time(9), time(12, 30)]),
        "device.os": ("category", pa.string(), ["a", "b"]),
        "device.age": ("number", pa.int64(), [1, 2, 3]),
        "message": ("text", pa.string(), sentences),
        "nothing": ("empty", pa.null(), [None]),
    }


def make_table(seed):
    """An Arrow table, its kinds, and labels."""
    rng = np.random.default_rng(seed)
    start = datetime(2024, 3, 30)
    table = {"time": pa.array([start + timedelta(minutes=97 * n) for n in range(N_ROWS)])}
    kinds = {"time": "date"}
    for name, (kinds[name], kind, pool) in columns_of(rng).items():
        gaps = rng.random(N_ROWS) < rng.choice([0, 0.1, 0.6])
        picks = rng.integers(len(pool), size=N_ROWS)
        table[name] = pa.array(
            [None if gap else pool[k] for gap, k in zip(gaps, picks, strict=True)], kind
        )
    return pa.table(table), kinds, rng.integers(2, size=N_ROWS)


def records(table):
    """Python's own values. A float32 stays one, since widening it makes another category."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.to_pylist()
        is_narrow = column.type == pa.float32()
        columns[name] = [np.float32(c) if is_narrow and c is not None else c for c in cells]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def nested(row):
    """With no nulls, in another order, and with a record inside."""
    row = {name: cell for name, cell in reversed(row.items()) if cell is not None}
    device = {name[7:]: row.pop(name) for name in list(row) if name.startswith("device.")}
    return row | {"device": device or None}


def as_json(name, cell):
    if isinstance(cell, np.float32):
        return float(str(cell))
    if isinstance(cell, timedelta):
        return cell / timedelta(days=1) if name == "stay" else str(pd.Timedelta(cell))
    if isinstance(cell, bytes):
        return cell.decode() if cell.isalpha() else "0x" + cell.hex()
    if isinstance(cell, datetime):
        return (cell.astimezone(INDIA) if cell.tzinfo else cell).isoformat()
    return str(cell) if isinstance(cell, date | time | Decimal) else cell


def json_lines(table):
    rows = ({name: as_json(name, cell) for name, cell in row.items()} for row in records(table))
    return [json.dumps(nested(row)) for row in rows]


def csv_text(table):
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.column_names)
    writer.writerows([as_json(name, cell) for name, cell in row.items()] for row in records(table))
    return text.getvalue()


def _strings(table):
    names, *rows = csv.reader(io.StringIO(csv_text(table)))
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def _with_struct(table):
    names = ["device.os", "device.age"]
    device = pa.StructArray.from_arrays([table[n].combine_chunks() for n in names], ["os", "age"])
    place = table.column_names.index(names[0])
    return table.drop_columns(names).add_column(place, "device", device)


def _objects(table):
    return pd.DataFrame(records(table), dtype=object)


def _nullable(table):
    kinds = {
        pa.int64(): pd.Int64Dtype(),
        pa.uint64(): pd.UInt64Dtype(),
        pa.bool_(): pd.BooleanDtype(),
        pa.float32(): pd.Float32Dtype(),
        pa.string(): pd.StringDtype("python"),
    }
    return table.to_pandas(types_mapper=kinds.get)


IN_MEMORY = {
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.to_batches()[0],
    "arrow chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "arrow struct": _with_struct,
    "arrow strings": _strings,
    "pandas": lambda table: _with_struct(table).to_pandas(integer_object_nulls=True),
    "pandas nullable": _nullable,
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": _objects,
    "polars": lambda table: pl.from_arrow(_with_struct(table)),
    "dicts": records,
    "nested dicts": lambda table: [nested(row) for row in records(table)],
    "json": lambda table: [json.loads(line) for line in json_lines(table)],
}


def _write_text(text, path):
    path.write_text(text, "utf-8", newline="")


ON_DISK = {
    "csv": lambda table, path: _write_text(csv_text(table), path),
    "jsonl": lambda table, path: _write_text("\n".join(json_lines(table)), path),
    "json": lambda table, path: _write_text(f"[{','.join(json_lines(table))}]", path),
    "parquet": lambda table, path: pa.parquet.write_table(_with_struct(table), path, 40),
    "arrow": lambda table, path: pa.feather.write_feather(_with_struct(table), path, chunksize=40),
}
