"""What the tests of the readers share."""

from olp._readers import columnar, text
from olp._readers.base import Expected, ReadOptions, Request
from olp._readers.opening import open_reader


def opened(path, lenient=False, **options):
    return open_reader(str(path), ReadOptions(**options), Expected(["y"], lenient=lenient))


def read(path, numbers=("x",), texts=("city", "y"), start=None, **options):
    with opened(path, **options) as reader:
        if start is None:
            reader.head()
        return list(reader.chunks(Request([*numbers, *texts], numbers), start))


def cells(chunks, name):
    return [cell for chunk in chunks for cell in chunk.cells[name].to_pylist()]


def write(folder, content, name="table.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def shrink(monkeypatch, n_rows=40, piece=64):
    """Cut every format into chunks of about this many rows, or of ``piece`` bytes at least."""
    monkeypatch.setattr(text, "_PIECE", piece)
    monkeypatch.setattr(text, "_MAX_LINES", n_rows)
    monkeypatch.setattr(columnar, "_chunk_rows", lambda _: n_rows)
