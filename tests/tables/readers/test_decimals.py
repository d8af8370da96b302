"""The short way through numeric text gives what Arrow gives, or nothing."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from olp._readers import delimited
from olp._readers.base import Expected, ReadOptions, Request
from olp._readers.delimited import read_decimals
from olp._readers.opening import open_reader

COLUMNS, REQUEST = ["a", "name", "unused", "b"], Request(["b", "name", "a"], {"a", "b"})


def read(text):
    return read_decimals(text.encode(), ",", COLUMNS, REQUEST)


def by_arrow(text):
    types = {"b": pa.float64(), "name": pa.string(), "a": pa.float64()}
    options = csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""])
    source = pa.BufferReader(text.encode())
    return csv.read_csv(source, csv.ReadOptions(column_names=COLUMNS), convert_options=options)


def test_numbers_have_the_bits_of_pythons():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(3000) * 10.0 ** rng.integers(-6, 7, 3000)
    cells = [format(x, rng.choice([".0f", ".4f", ".8f", ".12e", ".3E", "g"])) for x in values]
    cells += ["-0", "-0.0", "5.", ".5", "007", "9007199254740992", "1e22", "1e-22"]
    table = read("".join(f"{cell},,,1\n" for cell in cells))
    assert table["a"].to_numpy().tobytes() == np.array([float(cell) for cell in cells]).tobytes()


def test_gaps_and_text():
    text = "1.5,Zoë,x,\n,,,2\n3, two words ,,-4\n"
    assert read(text).equals(by_arrow(text))


@pytest.mark.parametrize(
    "text",
    [
        *("1,a,b\n", "1,a,b,2,3\n", "\n1,a,b,2\n", "1,a,b,2", "1,a\nb,2\n", "1,a,b,2\n1,a,b,2e\n"),
        *(f"{cell},a,b,2\n" for cell in ("9007199254740993", "1e23", "1" + "0" * 19, "NA", "inf")),
        "1e18446744073709551617,a,b,2\n",
    ],
)
def test_gives_up(text):
    assert read(text) is None


@pytest.mark.slow
def test_whatever_it_takes_arrow_reads_alike():
    rng, n_taken = np.random.default_rng(0), 0
    for _ in range(3000):
        cell = "".join(rng.choice(list("0011259..--+eE ,\n"), rng.integers(7)))
        if (table := read(text := f"1,a,b,{cell}\n")) is not None:
            n_taken += 1
            assert table.equals(by_arrow(text)), cell
    assert n_taken > 500


@pytest.mark.parametrize("odd", ["", "NA;1;x", "1;2;x\n", ";;", "a;b;y", '1;2;"x;z"'])
def test_a_file_reads_the_same_either_way(odd, tmp_path, monkeypatch):
    path = tmp_path / "rows.csv"
    path.write_text("a;b;y\n" + "1.25;-3;x\n" * 20 + f"{odd or '0;;z'}\n" + "7;1e-3;z\n" * 20)

    def chunks():
        with open_reader(str(path), ReadOptions(), Expected()) as reader:
            found = reader.chunks(Request(reader.columns, {"a", "b"}))
            return [(chunk.cells.to_pydict(), chunk.n_blank, chunk.n_headers) for chunk in found]

    expected, tables = chunks(), []
    monkeypatch.setattr(delimited, "_LONG", 0)
    monkeypatch.setattr(
        delimited,
        "read_decimals",
        lambda *given: tables.append(read_decimals(*given)) or tables[-1],
    )
    assert chunks() == expected
    assert odd or tables[0] is not None
