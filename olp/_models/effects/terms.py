"""Which terms the model has, and each one's prior variance. Both are learned from the stream.

Every row is scored before it is learned, which shows how much loss each term has spared, and
whether a wider prior would have spared more.
"""

import math
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from olp._core.state import State, Stateful
from olp._core.types import Array
from olp._models.effects.recent import N_SCALES
from olp._models.effects.step import GAIN, SLOPE
from olp._models.effects.views import COARSE_ODD, COUNT, FINE_ODD, HOUR_ODD, kind_of

# A term is its views in rising order. That of a text column's words is (WORDS, view), and a
# fading effect's is (FADING − scale, view).
Term: TypeAlias = tuple[int, ...]
WORDS, FADING = -1, -2

STEP = 0.8  # of AdaGrad, on a log variance
STEP_MEMORY = 0.995  # of its squared slopes, from one step to the next
LEAST_VARIANCE, MOST_VARIANCE, MOST_FADING_VARIANCE = 1e-4, 16.0, 1.0
GAIN_MEMORY = 0.7  # from one review to the next

# Of each term: its prior, AdaGrad's sum, the loss spared, over how many rows, and its first row.
LOG_VARIANCE, SQUARES, SPARED, N_ROWS, SINCE = range(5)


class TermSet(Stateful):
    """Its arrays run over the plain terms, then those of words, then the fading effects."""

    def __init__(self) -> None:
        self.dropped: dict[Term, int] = {}  # with the row at which each was
        self.replace({})

    def rates(self) -> dict[Term, float]:
        """The loss that each term has lately spared a row."""
        rates = self.statistics[SPARED] / np.maximum(self.statistics[N_ROWS], 1.0)
        return dict(zip(self.terms, rates.tolist(), strict=True))

    def as_dict(self) -> dict[Term, Array]:
        return dict(zip(self.terms, self.statistics.T, strict=True))

    def replace(self, terms: Mapping[Term, Any]) -> None:
        """Take these terms, with their statistics."""
        self.terms = sorted(terms, key=_order)
        self.statistics = np.array([terms[term] for term in self.terms]).reshape(-1, 5).T.copy()
        lasting = [term for term in self.terms if term[:1] >= (WORDS,) or not term]
        plain = [term for term in lasting if term[:1] != (WORDS,)]
        rows = [(*(view for view in term if view > 0), 0, 0, 0)[:3] for term in lasting]
        self.views = np.array(rows, np.uint32).reshape(-1, 3)
        # Only `coef_` needs these to differ: it finds each cell's prior by them.
        names = np.array([zlib.crc32(_name(term)) for term in lasting], np.uint32)
        self.ids = (names % np.uint32(0xFFFF) + np.uint32(1)) << np.uint32(16)
        self.n_plain, self.n_uncounted = len(plain), sum(not _has_count(term) for term in plain)
        self.tracked = np.array(
            [term[1] for term in self.terms[len(lasting) :: N_SCALES]], np.int64
        )
        self.evidence = np.zeros((2, len(self.terms)), np.float32)
        self.variances, self.priors = np.empty((2, len(self.terms)), np.float32)
        self._set_variances()

    def learn_priors(self, n_rows: int) -> None:
        """Take a step on the evidence of this many rows, and clear it."""
        log_variances, squares, spared, rows, _ = self.statistics
        slopes = self.evidence[SLOPE].astype(np.float64)
        squares *= STEP_MEMORY
        squares += slopes * slopes
        log_variances += STEP * slopes / np.sqrt(squares + 0.1)
        log_variances.clip(math.log(LEAST_VARIANCE), math.log(MOST_VARIANCE), out=log_variances)
        # Labels are learned at once but used late, so what fades fast seems worth more than it is.
        fading = log_variances[len(self.ids) :]
        fading.clip(max=math.log(MOST_FADING_VARIANCE), out=fading)
        spared += self.evidence[GAIN]
        rows += n_rows
        self.evidence[:] = 0.0
        self._set_variances()

    def _set_variances(self) -> None:
        self.variances[:] = np.exp(self.statistics[LOG_VARIANCE])
        self.priors[:] = 1 / self.variances

    def _get_state(self) -> State:
        return {
            "terms": list(map(list, self.terms)),
            "statistics": self.statistics.copy(),
            "evidence": self.evidence.copy(),
            "dropped": [[row, *term] for term, row in sorted(self.dropped.items())],
        }

    def _set_state(self, state: State) -> None:
        self.replace(dict(zip(map(tuple, state["terms"]), state["statistics"].T, strict=True)))
        self.evidence[:] = state["evidence"]
        self.dropped = {tuple(term): row for row, *term in state["dropped"]}


def new_statistics(variance: float, n_seen: int) -> list[float]:
    return [math.log(variance), 0.0, 0.0, 0.0, float(n_seen)]


def is_joint(term: Term) -> bool:
    return len(term) > 1 and term[0] > 0


def _name(term: Term) -> bytes:
    """A knot changes between odd and even as others come and go, and must keep its cell."""
    is_odd = len(term) == 1 and kind_of(term[0]) in (COARSE_ODD, FINE_ODD, HOUR_ODD)
    return repr((term[0] - 1,) if is_odd else term).encode()


def _has_count(term: Term) -> bool:
    return any(kind_of(view) == COUNT for view in term)


def _order(term: Term) -> tuple[int, ...]:
    if term and term[0] < 0:
        return (2, term[1]) if term[0] == WORDS else (3, term[1], -term[0])
    return (_has_count(term), *term)
