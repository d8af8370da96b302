"""What the tests of the readers share."""

from olp._readers.base import Expected, ReadOptions, Request
from olp._readers.opening import open_reader


def opened(path, **options):
    return open_reader(str(path), ReadOptions(**options), Expected(["y"]))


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
