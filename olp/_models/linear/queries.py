"""The adaptive solver's loop for pairs that are confined to a query."""

from olp._core.arithmetic import clip
from olp._core.jit import helper, int64, kernel
from olp._models.linear.descent import Linear, Step, gather_gradient, score_rows, take_step
from olp._pairing.blocks import ROWS, WEIGHT, NewRows
from olp._pairing.gradients import new_side
from olp._pairing.queries import Segments
from olp.losses._compiled import derivative


@kernel
def learn_in_queries(
    model: Linear,
    loss: int,
    rows: NewRows,
    segments: Segments,
    max_rows: int,
    max_partners: int,
) -> bool:
    """Step once a block, on the sum over its segments of the mean loss of their pairs."""
    X, y, weight, blocks, n_before, _, _ = rows
    new, old = new_side(max_rows), new_side(max_partners)
    start = segment = first_row = first_partner = 0
    for b in range(len(blocks.ends)):
        stop, totals, last = blocks.ends[b], blocks.totals[b], segment
        while segments.row_ends[last] < stop:
            last += 1
        block_partners = first_partner
        n_old = segments.partner_ends[last] - block_partners
        for k in range(n_old):
            old.ids[k], old.gradients[k] = segments.partners[block_partners + k], 0.0
        step = Step(int64(start), stop, new, segments.X, old, n_old, float(n_before + stop))
        n_touched = score_rows(X, model, step)
        if n_touched < 0:
            return False
        per_weight, n_ranked = totals[ROWS, 0] / totals[WEIGHT, 0], 0
        for i in range(stop - start):
            new.weights[i] = weight[start + i] * per_weight
        for k in range(n_old):
            old.weights[k] = segments.weight[old.ids[k]] * per_weight

        for s in range(segment, last + 1):
            members = segments.rows[first_row : segments.row_ends[s]]
            partners = range(
                first_partner - block_partners, segments.partner_ends[s] - block_partners
            )
            n_pairs = 0
            for place, row in enumerate(members):
                i, total, own = row - start, 0.0, new.weights[row - start]
                for other in members[:place]:
                    if y[other] != y[row]:
                        gap = new.scores[i] - new.scores[other - start]
                        slope = (
                            own * new.weights[other - start] * _slope(loss, y[row] > y[other], gap)
                        )
                        new.gradients[other - start] -= slope
                        total += slope
                        n_pairs += 1
                for k in partners:
                    other = old.ids[k]
                    if segments.y[other] != y[row]:
                        slope = _slope(
                            loss, y[row] > segments.y[other], new.scores[i] - old.scores[k]
                        )
                        slope *= own * old.weights[k]
                        old.gradients[k] -= slope
                        total += slope
                        n_pairs += 1
                new.gradients[i] = total
            share = 1.0 / max(n_pairs, 1)
            for row in members:
                new.gradients[row - start] *= share
            for k in partners:
                old.gradients[k] *= share
            n_ranked += n_pairs > 0
            first_row, first_partner = segments.row_ends[s], segments.partner_ends[s]

        gather_gradient(X, model, step, n_touched)
        take_step(
            model, n_touched, float(n_ranked), (stop - start) * totals[ROWS, 0], blocks.decays[b]
        )
        start, segment = stop, last + 1
    return True


@helper
def _slope(loss: int, is_higher: bool, gap: float) -> float:
    """The loss's derivative with respect to the first row's score."""
    sign = 1.0 if is_higher else -1.0
    return float(sign * derivative(loss, clip(sign * gap, -80.0, 80.0)))
