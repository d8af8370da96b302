"""Vowpal Wabbit's text format: ``label weight 'tag|namespace:scale feature:value ...``."""

import re
import zlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from olp._base.types import Array
from olp._readers.base import Chunk, ReadOptions, Request
from olp._readers.libsvm import LABEL
from olp._readers.text import TextBlock, TextReader, TextSource
from olp._tables.values import PLAIN_NUMBER, shown

WEIGHT, TAG = "weight", "tag"
DEFAULT_WIDTH = 2**18
_NUMBER = PLAIN_NUMBER.pattern
# As in Vowpal Wabbit, a last word that touches the bar is the tag, even if it is a number.
_HEAD = (
    rf"^\s*(?:(?P<{LABEL}>{_NUMBER})\s+(?:(?P<{WEIGHT}>{_NUMBER})\s+)?)?"
    rf"(?:'(?P<quoted>\S*)\s*|(?P<bare>\S*))$"
).replace(_NUMBER, re.sub(r"\((?!\?)", "(?:", _NUMBER))
_TELLING_HEAD = re.compile(r"[-+.\d]\S*\s[^|,;]*|'[^|,;]*|\s*")
_FORM = "Write it as LABEL [WEIGHT] ['TAG]|NAMESPACE FEATURE[:VALUE] ..."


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
    """A feature's column is a hash of its namespace and its name, among ``options.n_features``."""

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
            return f"{self.name}, line {block.first_line + offsets[row]}"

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
        spaces, scales = _names_and_values(spaces, lambda at: place(rows[at]))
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


def _names_and_values(words: pa.Array, place: Callable[[int], str]) -> tuple[pa.Array, Array]:
    names, texts, owners = _first_and_rest(pc.split_pattern(words, ":", max_splits=1))
    values = np.ones(len(words))
    try:
        values[owners] = _numpy(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        plain = _numpy(pc.match_substring_regex(texts, f"^{_NUMBER}$"))
        values[owners[~plain]] = np.inf
    if not np.isfinite(values).all():
        at = int(np.isfinite(values).argmin())
        raise ValueError(
            f"{place(at)}: {shown(words[at].as_py())} has no finite number after its colon. {_FORM}"
        )
    return names, values


def _numpy(array: pa.Array) -> Array:
    return np.asarray(array.to_numpy(zero_copy_only=False))
