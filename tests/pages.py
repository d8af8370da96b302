"""The examples on a page of the manual, and the output that it shows for them."""

import math
import re

NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?)")


def fenced(page, language):
    """Each block in this language, with the ``text`` block that follows it, or ""."""
    lines = r"((?:(?!```).*\n)*)```\n"
    pattern = rf"^```{language}\n{lines}(?:\n```text\n{lines})?"
    return re.findall(pattern, page.read_text("utf-8"), re.MULTILINE)


def reads_alike(shown, printed):
    """The same words, and numbers within 1% or 2 in the last digit shown.

    Another processor sums in another order, which moves a long run's figures a little.
    """
    first, second = (NUMBER.split(text) for text in (shown, printed))
    words = [["".join(part.split()) for part in parts[::2]] for parts in (first, second)]
    return words[0] == words[1] and all(map(_is_near, first[1::2], second[1::2]))


def _is_near(shown, printed):
    last_digit = 10.0 ** -len(shown.partition(".")[2])
    numbers = (float(text.replace(",", "")) for text in (shown, printed))
    return math.isclose(*numbers, rel_tol=0.01, abs_tol=2.001 * last_digit)
