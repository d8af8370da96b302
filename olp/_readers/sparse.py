"""The two formats of sparse rows: LIBSVM's, with LETOR's queries, and Vowpal Wabbit's."""

import io
import re
import zlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from olp._base.types import Array, Matrix
from olp._readers.base import Chunk, ReadOptions, Request
from olp._readers.text import TextBlock, TextReader, TextSource
from olp._tables.values import PLAIN_NUMBER, shown

LABEL, QUERY, WEIGHT, TAG = "label", "qid", "weight", "tag"
DEFAULT_WIDTH = 2**18
_NUMBER = PLAIN_NUMBER.pattern
# As in Vowpal Wabbit, a last word that touches the bar is the tag, even if it is a number.
_HEAD = (
    rf"^\s*(?:(?P<{LABEL}>{_NUMBER})\s+(?:(?P<{WEIGHT}>{_NUMBER})\s+)?)?"
    rf"(?:'(?P<quoted>\S*)\s*|(?P<bare>\S*))$"
).replace(_NUMBER, re.sub(r"\((?!\?)", "(?:", _NUMBER))
_TELLING_HEAD = re.compile(r"[-+.\d]\S*\s[^|,;]*|'[^|,;]*|\s*")
# After a colon these were meant as numbers. Any other word is a category, as in city:paris.
_NO_CATEGORY = r"(?i)^[-+]?(nan|inf|infinity|\d+(,\d+)+(\.\d*)?)?$"
_FORM = "Write it as LABEL [WEIGHT] ['TAG]|NAMESPACE FEATURE[:VALUE] ..."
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
    """scikit-learn parses the lines. Features past ``options.n_features`` are dropped, since no
    model has a weight for them.
    """

    is_sparse = True

    def __init__(self, source: TextSource, options: ReadOptions) -> None:
        super().__init__(source)
        self.options, self._first = options, source.peek()
        self.columns = [LABEL, QUERY] if "qid:" in _split(self._first)[0][0] else [LABEL]
        self.description = source.stream.described("LETOR" if QUERY in self.columns else "LIBSVM")

    def index_range(self, whole: bool) -> tuple[int, int]:
        """The lowest and highest feature index of the first rows, or of all (using them up)."""
        low, high = 1, 0
        for text in (block.text for block in self._rest if block) if whole else [self._first]:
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
            return self._place(block.first_line + offsets[row])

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


def is_vowpal(text: str, expected: bool) -> bool:
    """Lines such as ``1|a|b`` and ``1 | a | b`` are a table with bars between its cells."""
    lines = [line for line in text.split("\n", 100)[:-1] if line.strip()]
    if not lines or not all("|" in line for line in lines[:2]):
        return False
    parts = [line.split("|") for line in lines if "|" in line]
    if expected or not all(_TELLING_HEAD.fullmatch(head) for head, *_ in parts):
        return expected
    return any(
        re.search(r"\s\S", section) and (len(sections) == 1 or re.search(r"^\S|\D:[-.\d]", section))
        for _, *sections in parts
        for section in sections
    )


class VowpalReader(TextReader):
    """Lines are ``label weight 'tag|namespace:scale feature:value ...``. A feature's column is a
    hash of its namespace and its name, among ``options.n_features``.
    """

    is_sparse = True

    def __init__(self, source: TextSource, options: ReadOptions) -> None:
        super().__init__(source)
        self.options, self.columns = options, [LABEL, WEIGHT, TAG]
        self.description = source.stream.described("Vowpal Wabbit's text format")
        self.head_names: list[tuple[int, str]] = []  # the first rows' features, with their columns

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        lines = pc.split_pattern(pa.array([block.text]), "\n").flatten()
        offsets = np.flatnonzero(_numpy(pc.not_equal(pc.utf8_trim_whitespace(lines), "")))
        lines = lines.take(offsets)

        def place(row: int) -> str:
            return self._place(block.first_line + offsets[row])

        heads, sections, rows = _first_and_rest(pc.split_pattern(lines, "|"))
        parts = pc.extract_regex(heads, _HEAD)
        unread = _numpy(parts.is_null()) | (np.bincount(rows, minlength=len(lines)) == 0)
        if unread.any():
            row = int(unread.argmax())
            raise ValueError(f"{place(row)}: {shown(lines[row].as_py())} is no example. {_FORM}")
        label, weight, quoted, bare = parts.flatten()
        cells = {
            LABEL: label,
            WEIGHT: pc.if_else(pc.equal(weight, ""), "1", weight),
            TAG: pc.binary_join_element_wise(quoted, bare, ""),
        }

        spaces, words, owners = _first_and_rest(pc.ascii_split_whitespace(sections))
        filled = _numpy(pc.not_equal(words, ""))
        words, owners = words.filter(filled), owners[filled]
        spaces, scales = _names_and_values(spaces, lambda at: place(rows[at]), of_features=False)
        words, values = _names_and_values(words, lambda at: place(rows[owners[at]]))
        if (nameless := _numpy(pc.equal(words, ""))).any():
            at = rows[owners[nameless.argmax()]]
            raise ValueError(f"{place(at)}: a value has no feature's name. {_FORM}")
        keys = pc.binary_join_element_wise(spaces.take(owners), words, "^").dictionary_encode()
        width, names = self.options.n_features or DEFAULT_WIDTH, keys.dictionary.to_pylist()
        slots = np.array([zlib.crc32(name.encode()) % width for name in names], dtype=np.int64)
        if request is None:
            self.head_names = [
                (slot, name.removeprefix("^"))
                for slot, name in zip(slots.tolist(), names, strict=True)
            ]
        where = (rows[owners], slots[_numpy(keys.indices)])
        features = sp.csr_matrix((values * scales[owners], where), shape=(len(lines), width))
        return Chunk(pa.table(cells), place, block.mark, block.progress, features=features)


def _first_and_rest(lists: pa.Array) -> tuple[pa.Array, pa.Array, Array]:
    """Each list's first item, all other items, and the list that each of those came from."""
    rest = pc.list_slice(lists, 1)
    return pc.list_element(lists, 0), rest.flatten(), _numpy(pc.list_parent_indices(rest))


def _names_and_values(
    words: pa.Array, place: Callable[[int], str], of_features: bool = True
) -> tuple[pa.Array, Array]:
    names, texts, owners = _first_and_rest(pc.split_pattern(words, ":", max_splits=1))
    values = np.ones(len(words))
    try:
        values[owners] = _numpy(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        is_number = _numpy(pc.match_substring_regex(texts, f"^{_NUMBER}$"))
        values[owners[is_number]] = _numpy(texts.filter(is_number).cast(pa.float64()))
        is_bad = _numpy(pc.match_substring_regex(texts, _NO_CATEGORY)) | (not of_features)
        values[owners[~is_number & is_bad]] = np.inf
        is_category = np.zeros(len(words), bool)
        is_category[owners[~is_number]] = True
        names = pc.if_else(is_category, words, names)
    if not np.isfinite(values).all():
        at = int(np.isfinite(values).argmin())
        raise ValueError(
            f"{place(at)}: {shown(words[at].as_py())} has no finite number after its colon. {_FORM}"
        )
    return names, values


def _numpy(array: pa.Array) -> Array:
    return np.asarray(array.to_numpy(zero_copy_only=False))
