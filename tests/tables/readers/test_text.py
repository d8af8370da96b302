import bz2
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from olp._readers import text
from olp._readers.base import Request
from olp._readers.opening import fingerprint
from tests.tables.readers.helpers import cells, opened, read, write

PLAIN = 'x,city,y\n1.5,Oslo,a\n,"Rome, IT",b\n-2,São Paulo,a\n'


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


PACKINGS = {
    "gzip": gzip.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zipped({"a/": b"", "a/t.csv": data, "__MACOSX/a/._t.csv": b"x"}),
}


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
    "fenced": f"```csv\n{PLAIN}```\n",
    "padded title": "y,,\n,,\n" + PLAIN,
    "separator line": "sep=;\n" + separated(";"),
    "blank rows": PLAIN.replace("a\n", "a\n\n  \n,,\n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "blanks after separators": 'x, city, y\n1.5, Oslo, a\n , "Rome, IT", b\n-2, São Paulo, a\n',
    "aligned": PLAIN.replace(',"', ',   "'),
    "gaps": PLAIN.replace("\n,", "\nNA,"),
    "rare gaps": PLAIN.replace("\n,", "\n#NA,"),
    "all quoted": '"x","city","y"\n"1.5","Oslo","a"\n"","Rome, IT" ,"b"\n"-2","São Paulo","a"\n',
    "joined by cat": PLAIN.replace("b\n", "b\n\ufeffx,city,y\n"),
    **{name: pack(PLAIN.encode()) for name, pack in PACKINGS.items()},
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_one_table_as_people_save_it(tmp_path, form):
    chunks = read(write(tmp_path, SAME_TABLE[form]))
    x = [None if cell in (None, "", "#NA") else float(cell) for cell in cells(chunks, "x")]
    assert x == [1.5, None, -2]
    assert [cell.strip() for cell in cells(chunks, "city")] == ["Oslo", "Rome, IT", "São Paulo"]
    assert [cell.strip() for cell in cells(chunks, "y")] == ["a", "b", "a"]


@pytest.mark.parametrize("cell", ["2024_01", "+-1", "0x10", "inf", "nan(1)", "1e999", "1d5", "١"])
def test_only_plain_finite_numbers_come_as_floats(tmp_path, cell):
    assert cells(read(write(tmp_path, f"x,y\n1,a\n{cell},b\n"), texts=["y"]), "x") == ["1", cell]


def test_floats_are_the_nearest_to_their_text(tmp_path):
    rng = np.random.default_rng(0)
    texts = [
        f"{x:.{n}e}" for x, n in zip(rng.normal(size=500), rng.integers(25, size=500), strict=True)
    ]
    path = write(tmp_path, "x,y\n" + "".join(f"{text},a\n" for text in texts))
    assert cells(read(path, texts=[]), "x") == list(map(float, texts))


def test_a_delimiter_of_two_bytes(tmp_path):
    assert cells(read(write(tmp_path, separated("§")), delimiter="§"), "city")[1] == "Rome, IT"


@pytest.mark.parametrize("header", ["x,y", "2020,y"])
def test_a_repeated_header_is_counted(tmp_path, header):
    name = header.split(",")[0]
    (chunk,) = read(write(tmp_path, f"{header}\n1,a\n{header}\n2,y\n"), [name], [])
    assert (cells([chunk], name), chunk.n_headers) == (["1", "2"], 1)
    assert chunk.place(1).endswith("line 4")


QUOTED = {
    "none": (
        '1\t"big sale\ta\n2\tplain\tb\n3\tscreen 15"\ta\n',
        ['"big sale', "plain", 'screen 15"'],
    ),
    "none, never closed": ('1\t"big\ta\n2\tplain\tb\n', ['"big', "plain"]),
    "none, closed early": ('1\t"big" sale\ta\n', ['"big" sale']),
    "backslash": ('1\t"the \\"big\\"\tone\\\\"\ta\n2\tC:\\N\tb\n', ['the "big"\tone\\', "C:\\N"]),
    "double": ('1\t"two\nlines"\ta\n2\t"C:\\"\tb\n', ["two\nlines", "C:\\"]),
}


@pytest.mark.parametrize("case", QUOTED)
def test_the_first_rows_show_how_quotes_are_written(tmp_path, case):
    rows, expected = QUOTED[case]
    assert cells(read(write(tmp_path, "x\tcity\ty\n" + rows)), "city") == expected


@pytest.mark.parametrize("case", list(QUOTED)[:-1])
def test_late_quotes_name_a_flag_that_works(tmp_path, small_blocks, case):
    (rows, expected), style = QUOTED[case], case.split(",")[0]
    path = write(tmp_path, "x\tcity\ty\n" + "0\ta\tb\n" * 200 + rows)
    with pytest.raises(ValueError, match=f"line 202: .*--quoting {style}"):
        read(path)
    assert cells(read(path, quoting=style), "city")[200:] == expected


@pytest.mark.parametrize("quoting", [None, "double", "backslash"])
def test_no_flag_is_advised_for_a_quote_that_none_would_close(tmp_path, quoting):
    path = write(tmp_path, 'x,city,y\n0,a,b\n1,"big,a\n2,plain,b\n')
    with pytest.raises(ValueError, match=r"line 3: .*Close it"):
        read(path, quoting=quoting)


def test_advice_ends_for_a_file_with_two_kinds_of_quotes(tmp_path, small_blocks):
    path = write(tmp_path, 'x,city,y\n1,"a ""b"" c",a\n' + "0,a,b\n" * 200 + '1,"a \\"b\\" c",a\n')
    with pytest.raises(ValueError, match=r"line 203: .*--quoting backslash"):
        read(path)
    with pytest.raises(ValueError, match=r'line 2: .*Close it.* as \\"'):
        read(path, quoting="backslash")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_take_a_flag(tmp_path, encoding):
    path = write(tmp_path, PLAIN.encode(encoding))
    with pytest.raises(ValueError, match=f"--encoding {encoding}"):
        read(path)
    assert cells(read(path, encoding=encoding), "city")[2] == "São Paulo"


def test_no_header(tmp_path):
    path = write(tmp_path, "6  0.5   1 \n1  0.25  0 \n")
    with pytest.raises(ValueError, match="--no-header"):
        read(path)
    assert cells(read(path, ["1"], [], header=False), "1") == [0.5, 0.25]


def test_names_are_as_pandas_gives_them(tmp_path):
    path = write(tmp_path, ",x,x,y\n0,1,2,3\n")
    with opened(path) as table:
        assert table.columns == pd.read_csv(path).columns.tolist()


def test_only_rows_of_bare_separators_are_passed_over(tmp_path):
    (chunk,) = read(write(tmp_path, "x,y\n1,2\n,\nNA,NA\n3,oops\n"), ["x", "y"], [])
    assert (len(chunk.cells), chunk.n_blank) == (3, 1)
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
    assert chunks[-1].place(len(chunks[-1].cells) - 1).endswith(f"line {line}")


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
        (b"PAR1\x15..", "damaged Parquet"),
        (b"ARROW1\0\0..", "damaged Arrow"),
        (gzip.compress(b"PAR1\x15..", mtime=0), "Parquet, in gzip. Unpack"),
        (zipped({"xl/workbook.xml": b"", "a": b""}), "Excel workbook"),
        (zipped({"a.csv": PLAIN, "b.csv": PLAIN}), "holds 2 files: a.csv, b.csv"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel workbook"),
        (zipped({"a.csv": PLAIN}) * 2, "several files joined"),
        (b"\x93NUMPY\x01\x00v\x00", "not utf-8 text, Parquet or Arrow"),
        (b"SQLite format 3\0", "SQLite"),
        (b"<!DOCTYPE html>\n<p>Sign in</p>\n", "HTML"),
        (gzip.compress(bytes(257) + b"ustar\0" + bytes(300), mtime=0), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_and_foreign_files_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, content))


@pytest.mark.parametrize(
    ("above", "message"),
    [
        ("", "line 1: .*limit"),
        ("x,y\n1,a\n2,", "line 3: .*limit"),
        ('[{"x": "', "record 1: .*limit"),
    ],
)
def test_an_endless_line_is_refused(tmp_path, monkeypatch, above, message):
    monkeypatch.setattr(text, "MAX_RECORD", 1000)
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, above + "x" * 200_000), texts=["y"])


def test_codes_that_look_like_numbers_come_as_written(tmp_path, small_blocks):
    codes = ["1", "2"] * 100 + ["3.10", "00e123", "000000", "NA", "$112.70"]
    for content in (
        "x,y\n" + "".join(f"1,{code}\n" for code in codes),
        "".join(f'{{"x": 1, "y": "{code}"}}\n' for code in codes),
    ):
        assert cells(read(write(tmp_path, content), texts=["y"]), "y") == codes


@pytest.mark.parametrize("below", ["", "\n,,\n\n" * 99], ids=["last", "above empty rows"])
def test_a_row_of_totals_is_named_by_its_line(tmp_path, small_blocks, below):
    with pytest.warns(UserWarning, match="line 203 looks like a row of totals"):
        read(write(tmp_path, "Sales\ncity,x,y\n" + "Oslo,1,2\n" * 200 + "Total,1,2\n" + below))


def two_streams(packing):
    return [PACKINGS[packing](part) for part in (b"x,city,y\n1,a,b\n", b"2,a,b\n")]


@pytest.mark.parametrize(
    ("packing", "padding"),
    [("gzip", 0), ("zstd", 0), ("lz4", 0), ("bzip2", 0), ("xz", 0), ("xz", 4), ("xz", 200_000)],
)
def test_every_stream_of_a_compressed_file_is_read(tmp_path, packing, padding):
    data = b"".join(stream + bytes(padding) for stream in two_streams(packing))
    assert cells(read(write(tmp_path, data)), "x") == [1, 2]


@pytest.mark.parametrize("packing", ["gzip", "zstd", "lz4", "bzip2", "xz"])
def test_a_damaged_later_stream_is_refused(tmp_path, packing):
    first, second = two_streams(packing)
    for damaged in (b"?" + second[1:], second[:3], second[:-5]):
        with pytest.raises(ValueError, match=f"damaged {packing} file"):
            read(write(tmp_path, first + damaged))


BAD_LINES = {
    "csv": (b"y,x\n", b'a,"%d"\n', [b"a\n", b"a,1,2\n", b'a,"1\n', b"\xff,1\n", b'"a"b,1\n']),
    "json": (b"", b'{"x": %d}\n', [b'{"x": 1\n', b"null\n", b"oops\n", b'{"x": "\xff"}\n']),
    "libsvm": (b"", b"%d 1:2\n", [b"1 1:x\n", b"oops\n"]),
    "vowpal": (b"", b"%d |a b\n", [b"1 |a b:\n", b"oops\n"]),
}


@pytest.mark.parametrize("form", BAD_LINES)
def test_a_lenient_reader_puts_each_bad_line_s_error_in_its_place(tmp_path, small_blocks, form):
    header, good, bad = BAD_LINES[form]
    faults = dict(zip([101, 102, 130, 131, 170, 199], bad * 3, strict=False))
    rows = [faults.get(row, good % row) for row in range(200)]
    name, found = "x" if form in ("csv", "json") else "label", []
    with opened(write(tmp_path, header + b"".join(rows)), lenient=True) as reader:
        for chunk in reader.chunks(Request([name])):
            found += [int(cell) for cell in cells([chunk], name)]
            found += re.findall(r"line \d+", chunk.fault or "")
    first_line = 1 + bool(header)
    assert found == [f"line {first_line + row}" if row in faults else row for row in range(200)]


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_cut_off_file_blames_its_packing(tmp_path, packing):
    data = PACKINGS[packing](("x,city,y\n" + "".join(f"{n},a,b\n" for n in range(9999))).encode())
    with pytest.raises(ValueError, match=f"damaged {packing} file"):
        read(write(tmp_path, data[: len(data) * 3 // 4]))


def test_damage_that_first_shows_as_a_bad_row_blames_the_gzip(tmp_path, small_blocks):
    data = gzip.compress(("x,city,y\n" + "1,a,b\n" * 50_000).encode(), compresslevel=0)
    with pytest.raises(ValueError, match="damaged gzip"):
        read(write(tmp_path, data.replace(b"1,a,b", b"1,a;b", 1)))


def test_a_fingerprint_sees_any_byte_of_a_small_file(tmp_path):
    data = bytes(200_001)
    prints = {fingerprint(str(write(tmp_path, data)))}
    for at in range(0, len(data), 20_000):
        prints.add(fingerprint(str(write(tmp_path, data[:at] + b"1" + data[at + 1 :]))))
    assert len(prints) == 12
