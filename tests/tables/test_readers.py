import gzip
import io
import os
import threading

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from olp._tables import text
from olp._tables.cells import Notation
from olp._tables.opening import fingerprint, open_table
from olp._tables.table import InputChanged, ReadOptions, Request

PLAIN = 'x,city,y\n1.5,Oslo,a\n,"Rome, IT",b\n-2,São Paulo,a\n'


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_PIECE", 64)
    monkeypatch.setattr(text, "_MAX_LINES", 40)


def read(path, numbers=("x",), texts=("city", "y"), start=None, **options):
    with open_table(str(path), ReadOptions(**options), ["y"]) as table:
        table.head()
        return list(table.chunks(Request(numbers, texts), start))


def cells(chunks, name):
    return [cell for chunk in chunks for cell in chunk.frame[name].tolist()]


def write(folder, content, name="table.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def separated(delimiter):
    return pd.read_csv(io.StringIO(PLAIN)).to_csv(sep=delimiter, index=False)


SAME_TABLE = {
    "plain": PLAIN,
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\r\n", 2),
    "no last line end": PLAIN[:-1],
    "title": "Sales, by city\n\n" + PLAIN,
    "padded title": "y,,\n,,\n" + PLAIN,
    "separator line": "sep=;\n" + separated(";"),
    "blank rows": PLAIN.replace("a\n", "a\n\n  \n,,\n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "blanks after separators": 'x, city, y\n1.5, Oslo, a\n , "Rome, IT", b\n-2, São Paulo, a\n',
    "aligned": PLAIN.replace(',"', ',   "'),
    "gaps": PLAIN.replace("\n,", "\nNA,"),
    "rare gaps": PLAIN.replace("\n,", "\n#NA,"),
    "gzip": gzip.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_one_table_as_people_save_it(tmp_path, form):
    (chunk,) = read(write(tmp_path, SAME_TABLE[form]))
    assert_array_equal(Notation().numbers(chunk.frame["x"]), [1.5, np.nan, -2])
    assert chunk.frame["city"].str.strip().tolist() == ["Oslo", "Rome, IT", "São Paulo"]
    assert chunk.frame["y"].str.strip().tolist() == ["a", "b", "a"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_take_a_flag(tmp_path, encoding):
    path = write(tmp_path, PLAIN.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read(path)
    assert cells(read(path, encoding=encoding), "city")[2] == "São Paulo"


def test_no_header(tmp_path):
    path = write(tmp_path, "6  0.5   1 \n1  0.25  0 \n")
    with pytest.raises(ValueError, match="--no-header"):
        read(path)
    assert cells(read(path, ["1"], [], header=False), "1") == [0.5, 0.25]


def test_names_are_as_pandas_gives_them(tmp_path):
    path = write(tmp_path, ",x,x,y\n0,1,2,3\n")
    with open_table(str(path), ReadOptions()) as table:
        assert table.columns == pd.read_csv(path).columns.tolist()


def test_only_rows_of_bare_separators_are_passed_over(tmp_path):
    (chunk,) = read(write(tmp_path, "x,y\n1,2\n,\nNA,NA\n3,oops\n"), ["x", "y"], [])
    assert (len(chunk.frame), chunk.n_blank) == (3, 1)
    assert chunk.place(2).endswith("line 5")


def test_late_surprises(tmp_path, small_blocks):
    body = "1,a,0\n" * 300 + f'0.4,"b,c",{2**53 + 1}\n' + '2,5" pipe,0\n' + "1,a,0\n" * 100
    chunks = read(write(tmp_path, "x,city,y\n" + body))
    assert cells(chunks, "x")[299:302] == [1, 0.4, 2]
    assert cells(chunks, "city")[300:303] == ["b,c", '5" pipe', "a"]
    assert cells(chunks, "y")[300] == str(2**53 + 1)


def test_blocks_never_cut_a_quoted_cell(tmp_path, small_blocks):
    rng = np.random.default_rng(0)
    cities = ["x" + "".join(rng.choice(list('a,"\n'), rng.integers(60))) for _ in range(150)]
    table = pd.DataFrame({"x": range(150), "city": cities, "y": "a"})
    chunks = read(write(tmp_path, table.to_csv(index=False)))
    assert len(chunks) > 10
    assert cells(chunks, "city") == cities
    line = 2 + sum(city.count("\n") + 1 for city in cities[:-1])
    assert chunks[-1].place(len(chunks[-1].frame) - 1).endswith(f"line {line}")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,a\n", "line 202: 2 cells"),
        ("1,a,b,c\n", "line 202: 4 cells"),
        ('1,"a,b\n', "line 202: a quote opens"),
        ('1,"a"b,c\n', "line 202: a quote opens"),
        ('1,"a" "b,c\n', "line 202: a quote opens"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, small_blocks, row, message):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, "x,city,y\n" + "1,a,b\n" * 200 + row + "1,a,b\n" * 50))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "cut-off"),
        (b"PAR1\x15..", "Parquet"),
    ],
)
def test_damaged_files(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, content))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_RECORD", 1000)
    with pytest.raises(ValueError, match="limit"):
        read(write(tmp_path, "x" * 100_000))


def test_a_row_of_totals_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="totals"):
        read(write(tmp_path, "city,x,y\nOslo,1,2\nTotal,1,2\n"))


def test_a_large_gzipped_pipe_loses_no_row(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    data = gzip.compress(("x,y\n" + "".join(f"{n},a\n" for n in range(300_000))).encode(), 1)
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data])
    writer.start()
    assert cells(read(tmp_path / "pipe", texts=["y"]), "x") == list(range(300_000))
    writer.join()


def test_reading_from_a_mark_checks_all_before_it(tmp_path, small_blocks):
    content = "x,city,y\n" + "".join(f"{n},a,b\n" for n in range(300))
    chunks = read(write(tmp_path, content))
    rest = read(tmp_path / "table.csv", start=chunks[3].mark)
    assert cells(rest, "x") == cells(chunks[3:], "x")
    for changed in (content.replace("\n7,", "\n8,"), content[: content.index("\n20,")]):
        with pytest.raises(InputChanged):
            read(write(tmp_path, changed), start=chunks[3].mark)


def test_a_fingerprint_sees_any_byte_of_a_small_file(tmp_path):
    data = bytes(200_001)
    prints = {fingerprint(str(write(tmp_path, data)))}
    for at in range(0, len(data), 20_000):
        prints.add(fingerprint(str(write(tmp_path, data[:at] + b"1" + data[at + 1 :]))))
    assert len(prints) == 12


def test_parquet(tmp_path):
    path = tmp_path / "x=9" / "d[1].parquet"
    path.parent.mkdir()
    rows = f'SELECT range::DECIMAL(9, 1) x, range + {2**53} y, \'a\' "c""; --" FROM range(70000)'
    duckdb.sql(rows).to_parquet(str(tmp_path / "made"))
    (tmp_path / "made").rename(path)
    duckdb.sql("SELECT 1 x, 1 y").to_parquet(str(path.with_name("d1.parquet")))
    chunks = read(path, texts=["y", 'c"; --'])
    assert cells(chunks, "x") == list(range(70000))
    assert cells(chunks, "y")[1] == str(2**53 + 1)
    assert cells(read(path, texts=[], start=chunks[1].mark), "x") == cells(chunks[1:], "x")


def test_libsvm_keeps_its_base_and_width_across_blocks(tmp_path, small_blocks):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(200, 6)).astype(float)
    X[:150, [0, 5]] = 0
    y, queries = rng.integers(3, size=200), np.arange(200) // 7 + 2**32
    path = tmp_path / "rows"
    dump_svmlight_file(X, y, str(path), zero_based=True, query_id=queries, comment="a: 0:1")
    with open_table(str(path), ReadOptions()) as table:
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
