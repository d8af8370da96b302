"""The three ways to write a quote in delimited text, and where records end under each."""

import re
from functools import cached_property

import numpy as np

STYLES = ("double", "backslash", "none")
_CONTENTS = {"double": r'[^"]*+(?:""[^"]*+)*+', "backslash": r'[^"\\]*+(?:\\(?s:.)[^"\\]*+)*+'}
_ESCAPE = re.compile(r'\\(["\\])')
_RARE_IN_CELLS = "\t|"


class Quoting:
    """``chosen`` is whether the user named the style."""

    def __init__(self, style: str, delimiter: str, width: int, chosen: bool = False) -> None:
        self.style, self._delimiter, self._width, self._chosen = style, delimiter, width, chosen
        self._edge = re.escape(delimiter) + "\n"

    @classmethod
    def found_in(cls, text: str, delimiter: str, width: int) -> "Quoting":
        """The usual style, unless these rows rule it out and allow another."""
        usual = cls("double", delimiter, width)
        return usual if usual.fits(text) else usual.alternative(text) or usual

    def alternative(self, text: str) -> "Quoting | None":
        others = (Quoting(style, self._delimiter, self._width) for style in STYLES)
        return next((o for o in others if o.style != self.style and o.fits(text)), None)

    def end_of_records(self, text: str) -> int:
        if self.style == "none" or '"' not in text:
            return len(text)
        if self.style == "double" and _is_tidy(text, self._delimiter):
            return len(text)
        match = self._records.match(text)
        return match.end() if match else 0

    def is_broken(self, rest: str) -> bool:
        """Whether no more text could finish this record."""
        return bool(rest) and not self._unfinished.fullmatch(rest)

    def swallowed_rows(self, text: str) -> int | None:
        """Where a quoted cell starts whose lines would each be a whole row, were it not quoted."""
        if self._chosen or self._delimiter not in _RARE_IN_CELLS or not self._has_quotes(text):
            return None
        for cell in self._cell.finditer(text):
            if "\n" in cell[1]:
                start, stop = text.rfind("\n", 0, cell.start()) + 1, text.find("\n", cell.end())
                if self._are_rows(text[start:stop]):
                    return cell.start()
        return None

    def tidied(self, text: str) -> str:
        """The text with its quotes doubled, and with no blanks around a quoted cell."""
        if not self._has_quotes(text):
            return text
        if self.style == "backslash":
            return self._cell.sub(lambda cell: f'"{_ESCAPE.sub(_doubled, cell[1])}"', text)
        if self._delimiter != " " and (' "' in text or '" ' in text):
            return self._cell.sub(lambda cell: f'"{cell[1]}"', text)
        return text

    def _has_quotes(self, text: str) -> bool:
        return self.style != "none" and '"' in text

    def fits(self, text: str) -> bool:
        if self.style == "none":
            return self._are_rows(text)
        rest = text[self.end_of_records(text) :]
        # The text may stop inside a cell, but not if what follows its quote is whole rows.
        if self.is_broken(rest) or (rest and self._are_rows(rest)):
            return False
        return self.swallowed_rows(text) is None

    def _are_rows(self, text: str) -> bool:
        lines = filter(str.strip, text.split("\n"))
        return self._delimiter in _RARE_IN_CELLS and all(
            line.count(self._delimiter) == self._width - 1 > 0 for line in lines
        )

    @property
    def _opening(self) -> str:
        """A quote opens a cell only at the cell's start; elsewhere it is a letter: 5" pipe."""
        return f'(?:(?<![^{self._edge}])|(?<=[{self._edge}] ))"'

    @property
    def _line(self) -> str:
        quoted = f'{self._opening}{_CONTENTS[self.style]}"(?= *[{self._edge}])'
        return f'(?:[^"\n]++|{quoted}|(?!{self._opening})")*+'

    @cached_property
    def _records(self) -> re.Pattern[str]:
        return re.compile(f"(?:{self._line}\n)*+")

    @cached_property
    def _unfinished(self) -> re.Pattern[str]:
        return re.compile(f"{self._line}{self._opening}{_CONTENTS[self.style]}")

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        blanks = " *+" * (self._delimiter != " ")
        quoted = f'{blanks}"({_CONTENTS[self.style]})"{blanks}'
        return re.compile(f"(?<![^{self._edge}]){quoted}(?=[{self._edge}])")


def _is_tidy(text: str, delimiter: str) -> bool:
    """Whether all quotes enclose whole cells or are doubled. Far quicker than the patterns."""
    if not (delimiter.isascii() and text.endswith("\n")):
        return False
    letters, is_edge = np.frombuffer(text.encode(), np.uint8), np.zeros(256, bool)
    is_edge[list(f'{delimiter}\n"'.encode())] = True
    quotes = np.flatnonzero(letters == ord('"'))
    # Before the first letter comes the last, which is a line feed.
    outer = letters.take(quotes[::2] - 1), letters.take(quotes[1::2] + 1)
    return len(quotes) % 2 == 0 and all(is_edge.take(side).all() for side in outer)


def _doubled(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else escape[1]
