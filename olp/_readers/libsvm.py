"""LIBSVM and LETOR files, parsed by scikit-learn a few thousand lines at a time."""

import io
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from olp._base.types import Array, Matrix
from olp._readers.base import Chunk, ReadOptions, Request
from olp._readers.text import TextBlock, TextReader, TextSource

LABEL, QUERY = "label", "qid"
_LINES_A_CALL = 4096  # the loader's time is quadratic in the number of query ids
_ROW = re.compile(r"[-+.\deE]+(\s+qid:\S+)?(\s+\d+:[^\s,;:]+(\s+\S+)*)?")


def is_libsvm(text: str) -> bool:
    for line in _split(text[: text.find("\n", 2**18) + 1 or None])[0]:
        if not _ROW.fullmatch(line):
            return False
        if ":" in line:
            return True
    return False


class LibsvmReader(TextReader):
    """Features past ``options.n_features`` are dropped, since no model has a weight for them."""

    is_sparse = True

    def __init__(self, source: TextSource, first: str, options: ReadOptions) -> None:
        super().__init__(source)
        self.options, self._first = options, first
        self.columns = [LABEL, QUERY] if "qid:" in _split(first)[0][0] else [LABEL]
        self.description = source.stream.described("LETOR" if QUERY in self.columns else "LIBSVM")

    def index_range(self, whole: bool) -> tuple[int, int]:
        """The lowest and highest feature index of the first rows, or of all (using them up)."""
        low, high = 1, 0
        for text in (block.text for block in self._source.blocks()) if whole else [self._first]:
            for line in _split(text)[0]:
                # Indices rise along a line, so its ends are enough.
                last = line.rsplit(None, 1)[-1].partition(":")
                if last[1] and last[0].isdecimal() and len(last[0]) < 19:
                    high = max(high, int(last[0]))
            if re.search(r"\s0:", text) and any(re.search(r"\s0:", row) for row in _split(text)[0]):
                low = 0
        return low, high

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        lines, offsets = _split(block.text)

        def place(row: int) -> str:
            return f"{self.name}, line {block.first_line + offsets[row]}"

        parts = [
            self._load_or_explain(lines[start : start + _LINES_A_CALL], start, place)
            for start in range(0, max(1, len(lines)), _LINES_A_CALL)
        ]
        width, n_dropped = self.options.n_features or 1, 0
        for rows, _, _ in parts:
            n_dropped += int((rows.indices >= width).sum())
            rows.resize(rows.shape[0], width)
        cells = {LABEL: np.concatenate([labels for _, labels, _ in parts])}
        if QUERY in self.columns:
            cells[QUERY] = np.concatenate([queries for _, _, queries in parts])
        features = sp.vstack([rows for rows, _, _ in parts], format="csr")
        return Chunk(
            pa.table(cells),
            place,
            block.mark,
            block.progress,
            features=features,
            n_dropped=n_dropped,
        )

    def _load_or_explain(
        self, lines: list[str], start: int, place: Callable[[int], str]
    ) -> tuple[Matrix, Array, Array]:
        try:
            return self._load(lines)
        except (ValueError, OverflowError) as error:
            if len(lines) > 1:  # halve the lines until the one at fault is alone
                half = len(lines) // 2
                self._load_or_explain(lines[:half], start, place)
                self._load_or_explain(lines[half:], start + half, place)
            mend = "Write it as LABEL INDEX:VALUE ..., with rising indices"
            if "index 0" in str(error):
                mend = "If features count from 0, train and score with --zero-based"
            raise ValueError(f"{place(start)}: {str(error)[:200].rstrip('.')}. {mend}.") from None

    def _load(self, lines: list[str]) -> tuple[Matrix, Array, Array]:
        from sklearn.datasets import load_svmlight_file  # slow to import

        data = io.BytesIO("\n".join(lines).encode())
        rows, labels, queries = load_svmlight_file(
            data, zero_based=bool(self.options.zero_based), query_id=True
        )
        if len(queries) != len(labels) * (QUERY in self.columns):
            raise ValueError("either every row has a qid or none has")
        if np.isinf(rows.data).any():
            raise ValueError("a value is infinite")
        return rows, labels, queries


def _split(text: str) -> tuple[list[str], list[int]]:
    """The rows without their comments, and how many lines lie above each."""
    lines = [line.partition("#")[0].strip() for line in text.split("\n")]
    offsets = [offset for offset, line in enumerate(lines) if line]
    return [lines[offset] for offset in offsets], offsets
