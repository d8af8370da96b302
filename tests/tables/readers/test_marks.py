"""Every format can be read again from a mark, however a pipe happened to deliver it."""

import contextlib
import gzip
import io
import json
import os
import threading
import zlib

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from olp._readers.base import InputChanged, Mark, Request
from tests.tables.readers.helpers import cells, opened, read, write


def saved(save, **options):
    def as_bytes(labels):
        out = io.BytesIO()
        save(pa.table({"label": labels}), out, **options)
        return out.getvalue()

    return as_bytes


def write_stream(table, out):
    with pa.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table, max_chunksize=33)


def lines(form, header=""):
    return lambda labels: (header + "".join(form % label for label in labels)).encode()


PIPEABLE = {
    "csv": lines('%d,"two\nlinés"\n', "\ufefflabel,y\n"),
    "jsonl": lines('{"label": %d}\n'),
    "json": lambda labels: json.dumps([{"label": label} for label in labels]).encode(),
    "libsvm": lines("%d 1:2\n"),
    "vowpal": lines("%d |a b\n"),
    "stream": saved(write_stream),
}
FORMATS = PIPEABLE | {
    "parquet": saved(parquet.write_table, row_group_size=33),
    "arrow": saved(feather.write_feather, chunksize=33),
}
LABELS = list(range(300))


def labels(chunks):
    return [int(cell) for cell in cells(chunks, "label")]


@contextlib.contextmanager
def piped(path, data):
    def send():
        with contextlib.suppress(BrokenPipeError):
            path.write_bytes(data)

    os.mkfifo(path)
    writer = threading.Thread(target=send)
    writer.start()
    try:
        yield path
    finally:
        writer.join()
        path.unlink()


@pytest.mark.parametrize("form", FORMATS)
def test_reading_from_a_mark_gives_the_same_chunks(tmp_path, small_blocks, form):
    path = write(tmp_path, FORMATS[form](LABELS))
    chunks = read(path, [], ["label"])
    assert labels(chunks) == LABELS
    for at in (0, 3, len(chunks) - 1):
        rest = read(path, [], ["label"], start=chunks[at].mark)
        assert [(c.mark, c.cells, c.place(0)) for c in rest] == [
            (c.mark, c.cells, c.place(0)) for c in chunks[at:]
        ]


@pytest.mark.parametrize("form", PIPEABLE)
def test_a_replayed_pipe_is_checked_up_to_the_mark(tmp_path, small_blocks, form):
    with piped(tmp_path / "pipe", PIPEABLE[form](LABELS)) as path:
        mark = read(path, [], ["label"])[3].mark
    for other in ([1, *LABELS[1:]], LABELS[:20]):
        with piped(path, PIPEABLE[form](other)), pytest.raises(InputChanged):
            read(path, [], ["label"], start=mark)


@pytest.mark.parametrize("form", ["csv", "jsonl", "libsvm", "vowpal"])
def test_a_slow_pipe_gives_each_row_as_it_comes_and_resumes_when_replayed(tmp_path, form):
    os.mkfifo(tmp_path / "pipe")
    sent = [PIPEABLE[form](LABELS[:n]) for n in range(1, 8)]
    asked, chunks = threading.Semaphore(0), []

    def send():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            for before, after in zip([b"", *sent], sent, strict=False):
                pipe.write(after[len(before) :])
                if not asked.acquire(timeout=30):
                    return

    writer = threading.Thread(target=send)
    writer.start()
    with opened(tmp_path / "pipe") as reader:
        for chunk in reader.chunks(Request(["label"])):
            chunks.append(chunk)
            asked.release()
    writer.join()
    assert [labels([chunk]) for chunk in chunks] == [[n] for n in range(7)]
    rest = read(write(tmp_path, PIPEABLE[form](LABELS)), [], ["label"], start=chunks[4].mark)
    assert (labels(rest[:1]), labels(rest)) == ([4], LABELS[4:])


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_stored_mark_may_fall_inside_a_record(tmp_path, small_blocks, form):
    """Format 2 cut at any line or brace, and gave a chunk the records that end in it."""
    content, inside = lines('%d,"two\nlines"\n', "label,y\n")(LABELS).decode(), "\n"
    if form == "json":
        content, inside = json.dumps([{"label": n, "y": {"a": 1}} for n in LABELS]), "}"
    start, stop = (content.index(inside, content.index(f"{n},")) + 1 for n in (100, 130))
    mark = Mark(start, zlib.crc32(content[:stop].encode()), stop)
    rest = read(write(tmp_path, content), [], ["label"], start=mark)
    assert (labels(rest[:1]), labels(rest)) == (LABELS[100:130], LABELS[100:])


def test_a_line_that_is_half_sent_holds_back_no_other(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(pipe, b"label,y\n")
    with opened(tmp_path / "pipe") as reader:
        chunks = reader.chunks(Request(["label"]))
        for label in range(1, 9):
            os.write(pipe, b"%d,a\n1" % label)
            assert labels([next(chunks)])[0] % 10 == label
    os.close(pipe)


def test_an_open_quote_does_not_silence_a_lenient_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(pipe, b'label,y\n1,"a\n2,b\n')
    with opened(tmp_path / "pipe", lenient=True) as reader:
        chunks = reader.chunks(Request(["label"]))
        assert "line 2: a quote opens" in next(chunks).fault
        assert labels([next(chunks)]) == [2]
    os.close(pipe)


def test_a_large_gzipped_pipe_loses_no_row(tmp_path):
    data = gzip.compress(lines("%d,a\n", "x,y\n")(range(300_000)), 1)
    with piped(tmp_path / "pipe", data) as path:
        assert cells(read(path, texts=["y"]), "x") == list(range(300_000))


@pytest.mark.parametrize(
    ("width", "n_rows", "number", "first", "stop"),
    [(8, 70_000, 0, 0, 32_771), (8, 70_000, 1, 32_771, 65_543), (8, 70_000, 2, 65_543, 70_000),
     (4096, 2200, 1, 1036, 2073)],
)  # fmt: skip
def test_a_stored_mark_may_count_blocks(tmp_path, width, n_rows, number, first, stop):
    """Format 1 took 65,536 characters and the rest of the line, up to 32,768 lines or 4 MB."""
    rows = ["label,y\n", *(f"{n},".ljust(width - 1, "a") + "\n" for n in range(n_rows))]
    path = write(tmp_path, "".join(rows))
    mark = Mark(number, zlib.crc32("".join(rows[: 1 + stop]).encode()))
    assert labels(read(path, [], ["label"], start=mark)) == list(range(first, n_rows))
    for wrong in (Mark(number, mark.checksum + 1), Mark(9, 1)):
        with pytest.raises(InputChanged):
            read(path, [], ["label"], start=wrong)
