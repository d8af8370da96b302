"""The command's reader, for Python."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from olp._base.checks import check_choice, check_count
from olp._readers.base import Expected, ReadOptions, Request
from olp._readers.opening import open_reader
from olp._readers.quoting import STYLES
from olp._readers.spelling import as_delimiter, as_encoding


def read_table(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    skip: int | None = None,
    delimiter: str | None = None,
    quoting: str | None = None,
    encoding: str | None = None,
) -> Iterator[Any]:
    """Read a table as ``olp train`` does, one pandas frame at a time, in bounded memory.

    Parameters
    ----------
    path : str or path
        CSV or TSV, JSON Lines, a JSON array, Arrow, or a Parquet file or folder. Text may be
        compressed, and ``"-"`` is standard input.
    header, skip, delimiter, quoting, encoding : optional
        As the command's flags of these names; ``header=False`` is ``--no-header``.

    Yields
    ------
    DataFrame
        Every frame has the same columns, in Arrow's types. The cells of a CSV file are text, as
        written: the estimators work out what they mean, so no id is rounded on the way.
    """
    options = ReadOptions(
        check_choice("header", header, (None, True, False)),
        None if skip is None else check_count("skip", skip, 0),
        None if delimiter is None else as_delimiter(delimiter),
        None if quoting is None else check_choice("quoting", quoting, STYLES),
        None if encoding is None else as_encoding(encoding),
    )
    if path != "-":
        os.stat(path)
    return _frames(os.fspath(path), options)


def _frames(path: str, options: ReadOptions) -> Iterator[Any]:
    n_rows = 0
    with open_reader(path, options, Expected()) as reader:
        if reader.is_sparse:
            raise ValueError(
                f"{reader.name} is {reader.description}, whose rows have no named columns. "
                "Give it to olp train."
            )
        if reader.is_open_ended:
            reader.head()  # which settles the columns
        with contextlib.closing(reader.chunks(Request(reader.columns))) as chunks:
            for cells in (chunk.cells for chunk in chunks if len(chunk.cells)):
                frame = cells.to_pandas(types_mapper=_arrow_dtype, ignore_metadata=True)
                frame.index += n_rows
                n_rows += len(frame)
                yield frame


def _arrow_dtype(kind: Any) -> Any:
    return None if hasattr(kind, "index_type") else pd.ArrowDtype(kind)  # a category stays one
