"""After a merge of models that learned apart: make the whole agree with each part on its rows.

Parts choose their own knots and terms, and share a score out among them in their own ways. None
has seen how its rows differ from the others'. So their summed evidence can be far off in the
effects that many rows touch, and those are few enough to be fitted again on the buffered rows.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from olp._core.batch import count_rows
from olp._core.jit import kernel
from olp._core.rows import Rows
from olp._core.types import Array
from olp._models.effects.cells import LINE, Evidence, add_cells
from olp._models.effects.model import EffectsModel
from olp._models.effects.recent import Moment
from olp._models.effects.step import Effects, look_up, new_reading, total, unpack
from olp._models.effects.stream import N_STEPS, base_rate, present

RIDGE = 100.0  # in rows: an effect that fewer touch keeps most of its summed evidence
MAX_TOUCHES = 2**22
# By then the fast effects have faded, which differ by where each part's stream happened to end.
_LATER_SECONDS, _LATER_ROWS = 45 * 86400, 2**15
_CURVATURE = 0.1  # of a row, as evidence for an effect that no part had
SHARE, PRIOR, PRECISION = range(3)


@kernel
def _read_rows(model: Effects, X: Rows, time: float, names: Array, touches: Array) -> Array:
    """Each row's sum of effects. The arrays get the cells of its plain terms."""
    reading, sums = new_reading(model), np.empty(len(names))
    read = reading.touches
    for i in range(len(names)):
        unpack(X, i, model, reading)
        look_up(model, reading, Moment(time, np.inf), 1.0, True)
        sums[i] = total(model, reading)[0]
        for k in range(names.shape[1]):
            names[i, k] = np.int64(read.places[k] // LINE) << 32 | read.tags[k]
            touches[SHARE, i, k], touches[PRIOR, i, k] = read.shares[k], read.priors[k]
            touches[PRECISION, i, k] = read.precisions[k]
    return sums


def _read(model: EffectsModel, X: Rows, time: float, n_terms: int) -> tuple[Array, Array, Array]:
    names = np.empty((count_rows(X), n_terms), np.int64)
    touches = np.empty((3, *names.shape), np.float32)
    time = time if model.clock >= 0 else model.totals[N_STEPS] + _LATER_ROWS
    sums = _read_rows(model.effects, X, time, names, touches)
    return sums + base_rate(model.stream), names, touches


def reconcile(whole: EffectsModel, parts: Sequence[tuple[EffectsModel, Rows, float]]) -> None:
    """Each part comes with some of its rows, and −1 if it numbers the classes the other way."""
    time, read = present(whole.totals) + _LATER_SECONDS, []
    for part, X, sign in parts:
        sums, *design = _read(whole, X, time, whole.terms.n_plain)
        gaps = sign * _read(part, X, time, 0)[0] - sums
        # The level of a ranker's scores means nothing.
        read.append((gaps if whole.two_classes else gaps - gaps.mean(), *design))
    gaps, names = (np.concatenate([its[k] for its in read]) for k in range(2))
    touches = np.concatenate([its[2] for its in read], axis=1).reshape(3, -1)
    used = np.flatnonzero(touches[SHARE])
    cells, first, columns = np.unique(names.flat[used], return_index=True, return_inverse=True)
    shares = touches[SHARE, used].astype(float)
    matrix = scipy.sparse.csr_matrix(
        (shares, (used // names.shape[1], columns)), shape=(len(gaps), len(cells))
    )
    changes = scipy.sparse.linalg.lsmr(matrix, gaps, damp=RIDGE**0.5, maxiter=100)[0]
    priors, precisions = touches[PRIOR:, used[first]]
    added = _CURVATURE * np.bincount(columns, shares * shares) * (precisions == 0)
    places, tags = ((cells >> 32) * LINE).astype(np.uint32), cells.astype(np.uint32)
    weighted = (changes * (priors + precisions + added)).astype(np.float32)
    add_cells(whole.cells.cells, Evidence(places, tags, weighted, added.astype(np.float32)))
