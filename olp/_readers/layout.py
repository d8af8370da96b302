"""Where a text table starts, what separates its cells, and what its columns are called."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from olp._base.wording import note
from olp._readers.base import MAX_COLUMNS, Expected, ReadOptions, check_width
from olp._tables.values import PLAIN_NUMBER, fold

DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "blanks"}
UNNAMED = "Unnamed: "  # as pandas has it, so that its frames match
_SAMPLE_RECORDS = 100
_SAMPLE_SIZE = 2**20

Record = tuple[int, int, list[str]]  # lines before it, lines up to its end, cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[str]
    n_title_lines: int
    n_lines_before_rows: int
    header: list[str] | None = None  # as written, unless a row of data could read the same


def split_lines(text: str, delimiter: str) -> Iterator[str]:
    start = 0
    while stop := text.find("\n", start) + 1:
        line, start = text[start:stop], stop
        yield " ".join(line.split()) + "\n" if delimiter == " " else line


def records(
    lines: Iterable[str], delimiter: str, quoted: bool, strict: bool = False
) -> Iterator[Record]:
    """The records, less empty lines. Python's parser is slow, but it knows their line numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**25))
    quote = '"' if quoted else None
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict
    )
    before = 0
    for cells in reader:
        if len(cells) > 1 or (cells and cells[0].strip()):
            yield before, reader.line_num, cells
        before = reader.line_num


def find_layout(name: str, text: str, options: ReadOptions, expected: Expected) -> Layout:
    """The header is the first row with the most of the ``expected`` names, under any delimiter.

    That passes over titles, whatever they look like. Where no name is found, the table is taken
    to start at the first row as wide as most.
    """
    skip, headless = options.skip or 0, options.header is False
    wanted = set() if headless else {fold(column) for column in expected.columns}
    sample = text.split("\n", skip)[-1]
    sample = sample[: sample.find("\n", _SAMPLE_SIZE) + 1 or None]
    candidates = []
    likely = dict.fromkeys([*DELIMITERS, expected.delimiter or ","])
    for delimiter in [options.delimiter] if options.delimiter else likely:
        lines = split_lines(sample, delimiter)
        rows = list(islice(records(lines, delimiter, options.quoting != "none"), _SAMPLE_RECORDS))
        rows = [row for row in rows if any(cell.strip() for cell in row[2])]
        if not rows:
            continue
        widths = Counter(len(row[2]) for row in rows)
        width = max(widths, key=lambda n: (widths[n], n))
        # Without a header, a short first row is a fault to report and not a title to drop.
        starts = rows if options.skip is None and not headless else rows[:1]
        n_found, regular, _, index = max(
            (_count_names(cells, wanted), len(cells) == width, sum(map(bool, cells)) > 1, -index)
            for index, (_, _, cells) in enumerate(starts)
        )
        # Commas lose ties, since they also stand inside numbers.
        evenness = widths[width] / len(rows)
        rank = (n_found, width > 1 and regular, delimiter != " ", evenness, delimiter != ",")
        candidates.append((rank, delimiter, starts[-index]))
    if not candidates:
        raise ValueError(f"{name} has no rows{' after those that --skip drops' * bool(skip)}.")
    _, delimiter, (before, after, cells) = max(candidates, key=lambda candidate: candidate[0])
    check_width(name, len(cells))
    if headless:
        names = [str(index) for index in range(len(cells))]
        if cells == names and len(names) > 2:
            note(f"{name} starts 0, 1, 2...; if that is a header, pass --header")
        return Layout(delimiter, names, skip, skip)
    if options.header is None and _is_data(cells):
        raise ValueError(
            f"{name}, line {skip + before + 1}: numbers stand where the columns' names should. "
            "Pass --no-header, which names the columns 0, 1, 2..., or --header if these are names."
        )
    header = [cell.strip() for cell in cells]
    has_words = any(cell and not PLAIN_NUMBER.fullmatch(cell) for cell in header)
    return Layout(
        delimiter, _column_names(cells), skip + before, skip + after, header if has_words else None
    )


def _count_names(cells: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, cells[:MAX_COLUMNS]))) if wanted else 0


def _is_data(cells: list[str]) -> bool:
    """Whether a supposed header is mostly numbers, other than rising ones such as years."""
    numbers = [float(text) for text in map(fold, cells) if PLAIN_NUMBER.fullmatch(text)]
    rising = all(a < b and b.is_integer() for a, b in pairwise(numbers))
    return len(numbers) > len(cells) / 2 and not rising


def _column_names(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        name = base = cell.strip() or f"{UNNAMED}{index}"
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)
