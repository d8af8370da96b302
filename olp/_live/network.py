"""The second stage: a small network on an event's history, its numbers and the first stage's score.

It knows no ids but the commonest values, so what it learns of one id's history holds for all. It
has one layer of rectified units beside a linear part, takes RMSProp steps, and serves the average
of its weights. The score is a blend of both stages, which a Kalman filter fits on rows that the
network has not yet learned.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from olp._base.arithmetic import clip
from olp._base.jit import helper, kernel
from olp._base.state import State, check_like
from olp._base.types import Array
from olp._live.clock import DAY
from olp._live.history import (
    GROUP_STARTS,
    MISSING,
    N_FEATURES,
    N_GROUPS,
    N_TRACKS,
    STEPS,
    scrambled,
)
from olp._live.waiting import Pool

N_HISTORY = N_TRACKS * N_FEATURES
N_OWN = 3  # inputs before the row's numbers: the first stage's score, and the time of day twice
N_MARKS = 32  # inputs after them, each of which says whether a column has one common value
N_UNITS, BATCH, N_EXAMPLES = 32, 32, 2**15
STEP, SHRINKAGE, AVERAGING = 0.005, 0.085, 0.005
EVIDENCE_MEMORY = 0.7  # from one review to the next
LARGEST = 30.0  # log-odds
# The group of each input from the history.
GROUP_OF = np.repeat(np.arange(N_TRACKS * N_GROUPS), np.tile(np.diff(GROUP_STARTS), N_TRACKS))

WEIGHTS, GRADIENT, SQUARES = range(3)
MEAN, SCALE, USUAL, VARIANCE, N_VALUES = range(5)
N_ROWS, N_POSITIVE, N_KEPT, N_STEPPED, N_BLENDED, BASE, SEED = range(7)
_single: Any = np.float32
_ZERO, _ONE = _single(0.0), _single(1.0)
_TINY = np.float32(1e-15)  # keeps what decays out of the denormal numbers, which are slow


class Network(NamedTuple):
    """What scoring needs. The last unit is the linear part, and the last input is a constant."""

    hidden: Array  # float32 [unit, input]
    output: Array  # float32 [unit]
    inputs: Array  # float32 [MEAN and so on, input]
    is_number: Array  # [column]
    mark_columns: Array
    mark_values: Array  # NaN for a mark that is not in use
    blend: Array  # an offset, and the weights of the two stages
    totals: Array


class Trainer(NamedTuple):
    hidden: Array  # [WEIGHTS or GRADIENT or SQUARES, unit, input]
    output: Array
    covariance: Array  # of the blend
    features: Array  # these three hold some recent rows, each of which is learned again
    own: Array
    targets: Array  # [example, label or weight]
    evidence: Array  # [loss spared or rows, group]


class Workspace(NamedTuple):
    own: Array  # the inputs that are not history
    z: Array  # all the inputs, standardised
    sums: Array  # of each unit
    slopes: Array  # of the score, by input


@helper
def new_workspace(network: Network) -> Workspace:
    n_inputs = network.hidden.shape[1]
    floats = np.empty((4, n_inputs), np.float32)
    own = floats[0, : n_inputs - N_HISTORY - 1]
    return Workspace(own, floats[1], floats[2], floats[3])


@helper(lean=True)
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + math.exp(-x))


@helper(lean=True)
def fill_own(network: Network, cells: Array, time: float, first: float, own: Array) -> None:
    angle = np.float32(time % DAY * (2 * math.pi / DAY))
    own[0], own[1], own[2] = first, math.sin(angle), math.cos(angle)
    for j in range(len(cells)):
        own[N_OWN + j] = math.asinh(cells[j]) if network.is_number[j] else np.nan
    for m in range(N_MARKS):
        value = network.mark_values[m]
        own[N_OWN + len(cells) + m] = (cells[network.mark_columns[m]] == value) + 0.0 * value


@helper(lean=True)
def standardise(network: Network, features: Array, own: Array, z: Array) -> None:
    """A missing input takes the mean."""
    inputs, reach = network.inputs, _single(4.0)
    for j in range(N_HISTORY):
        value = (np.float32(features[j]) - inputs[MEAN, j]) * inputs[SCALE, j]
        z[j] = clip(value, -reach, reach) if features[j] != MISSING else _ZERO
    for k in range(len(own)):
        value = (own[k] - inputs[MEAN, N_HISTORY + k]) * inputs[SCALE, N_HISTORY + k]
        z[N_HISTORY + k] = clip(value, -reach, reach) if value == value else _ZERO
    z[len(z) - 1] = _ONE


@helper(lean=True, inline=False)
def forward(hidden: Array, output: Array, z: Array, sums: Array) -> float:
    """The log-odds, less the base rate's. Two units at a time share their reading of z."""
    for h in range(0, N_UNITS, 2):
        one = other = _ZERO
        for j in range(len(z)):
            one += hidden[h, j] * z[j]
            other += hidden[h + 1, j] * z[j]
        sums[h], sums[h + 1] = one, other
    score = _ZERO
    for j in range(len(z)):
        score += hidden[N_UNITS, j] * z[j]
    for h in range(N_UNITS):
        score += output[h] * max(sums[h], _ZERO)
    return float(score)


@helper(lean=True, inline=False, exact=True)
def blended(network: Network, first: float, second: float) -> float:
    """Until both classes have been learned, all rows get the same odds."""
    base, blend = network.totals[BASE], network.blend
    if first != first:
        return float(base)
    return clip(base + blend[0] + blend[1] * (first - base) + blend[2] * second, -LARGEST, LARGEST)


@helper(lean=True)
def _fill_slopes(network: Network, usual_sums: Array, room: Workspace) -> None:
    """Slopes that lead exactly from the usual row's score to this one's, unit by unit."""
    for j in range(len(room.z)):
        room.slopes[j] = network.hidden[N_UNITS, j]
    for h in range(N_UNITS):
        own, usual = room.sums[h], usual_sums[h]
        if own > 0.0 or usual > 0.0:
            share = _ONE if min(own, usual) > 0.0 else max(own, usual) / abs(own - usual)
            for j in range(len(room.z)):
                room.slopes[j] += share * network.output[h] * network.hidden[h, j]


@kernel
def slopes_of(network: Network, z: Array) -> Array:
    room, usual_sums, slopes = (
        new_workspace(network),
        np.empty(N_UNITS, np.float32),
        np.empty_like(z),
    )
    forward(network.hidden, network.output, network.inputs[USUAL], usual_sums)
    for i in range(len(z)):
        forward(network.hidden, network.output, z[i], room.sums)
        _fill_slopes(network, usual_sums, room)
        for j in range(z.shape[1]):
            slopes[i, j] = room.slopes[j]
    return slopes


@kernel
def _inputs_of(network: Network, training: Trainer, examples: Array) -> Array:
    z = np.empty((len(examples), network.hidden.shape[1]), np.float32)
    for i, k in enumerate(examples):
        standardise(network, training.features[k], training.own[k], z[i])
    return z


@helper(lean=True)
def _draw(totals: Array, purpose: int) -> float:
    """Uniform from 0 to 1, and fixed by the seed and the number of rows."""
    bits = scrambled(scrambled(np.uint64(totals[SEED])) + np.uint64(4 * totals[N_ROWS] + purpose))
    return float(bits >> np.uint64(11)) / 2.0**53


@kernel
def learn_events(network: Network, training: Trainer, pool: Pool, slots: Array) -> None:
    room, totals, usual_sums = new_workspace(network), network.totals, np.empty(N_UNITS, np.float32)
    forward(network.hidden, network.output, network.inputs[USUAL], usual_sums)
    for slot in slots:
        event, features = pool.events[slot], pool.features[slot]
        label = float(event["known"])
        totals[N_ROWS] += 1.0
        totals[N_POSITIVE] += label
        rate = (totals[N_POSITIVE] + 1.0) / (totals[N_ROWS] + 2.0)
        totals[BASE] = math.log(rate / (1.0 - rate))
        # Of a large class of easy negatives, a weighted sample teaches as much.
        given = sigmoid(event["score"]) if event["first"] == event["first"] else 0.0
        chance = 1.0 if label else min(4.0 * (given + rate), 1.0)
        if _draw(totals, 0) >= chance:
            continue
        fill_own(network, pool.cells[slot], event["time"], event["first"], room.own)
        _follow_inputs(network, features, room.own)
        standardise(network, features, room.own, room.z)
        _judge(network, training, room, usual_sums, features, label, 1.0 / chance)

        n_kept = int(totals[N_KEPT])
        totals[N_KEPT] += 1.0
        k = n_kept if n_kept < N_EXAMPLES else int(_draw(totals, 1) * N_EXAMPLES)
        for j in range(N_HISTORY):
            training.features[k, j] = features[j]
        for j in range(len(room.own)):
            training.own[k, j] = room.own[j]
        training.targets[k, 0], training.targets[k, 1] = label, 1.0 / chance
        _add_gradient(network, training, room, k)
        k = int(_draw(totals, 2) * min(n_kept + 1, N_EXAMPLES))
        standardise(network, training.features[k], training.own[k], room.z)
        _add_gradient(network, training, room, k)
        if totals[N_KEPT] % (BATCH // 2) == 0.0:
            _step(network, training, room)
            forward(network.hidden, network.output, network.inputs[USUAL], usual_sums)


@helper(lean=True)
def _follow_input(inputs: Array, j: int, value: float, is_known: bool, floor: float) -> None:
    """``floor`` is the least variance, so that an input that seldom moves is not blown up."""
    inputs[N_VALUES, j] += np.float32(is_known)
    rate = np.float32(is_known) / max(inputs[N_VALUES, j], _ONE)
    change = value - inputs[MEAN, j] if is_known else _ZERO
    inputs[MEAN, j] += rate * change
    inputs[VARIANCE, j] += rate * (change * change * (_ONE - rate) - inputs[VARIANCE, j])
    inputs[SCALE, j] = _ONE / np.sqrt(inputs[VARIANCE, j] + np.float32(floor))


@helper(lean=True)
def _follow_inputs(network: Network, features: Array, own: Array) -> None:
    for j in range(N_HISTORY):
        _follow_input(network.inputs, j, _single(features[j]), features[j] != MISSING, STEPS)
    for k in range(len(own)):
        _follow_input(network.inputs, N_HISTORY + k, own[k], own[k] == own[k], 1e-4)


@helper(lean=True)
def _judge(
    network: Network,
    training: Trainer,
    room: Workspace,
    usual_sums: Array,
    features: Array,
    label: float,
    weight: float,
) -> None:
    """Before a row is learned, it shows how good the blend is, and each group of features."""
    second = forward(network.hidden, network.output, room.z, room.sums)
    base, first, usual = network.totals[BASE], room.own[0], network.inputs[USUAL]
    if first == first:
        p = sigmoid(blended(network, first, second))
        _fit_blend(network, training.covariance, (1.0, first - base, second), label, p, weight)
    _fill_slopes(network, usual_sums, room)
    p = sigmoid(base + second)
    for k in range(N_TRACKS):
        for g in range(N_GROUPS):
            share = _ZERO
            for j in range(k * N_FEATURES + GROUP_STARTS[g], k * N_FEATURES + GROUP_STARTS[g + 1]):
                share += room.slopes[j] * (room.z[j] - usual[j])
            if features[k * N_FEATURES] != MISSING:
                # The loss without this share, less the loss with it.
                spared = label * share + math.log(1.0 - p + p * math.exp(-clip(share, -30.0, 30.0)))
                training.evidence[0, k * N_GROUPS + g] += weight * spared
                training.evidence[1, k * N_GROUPS + g] += weight
    rate = np.float32(min(weight / min(network.totals[N_ROWS], 2.0**17), 1.0))
    for j in range(len(room.z)):
        usual[j] += rate * (room.z[j] - usual[j])


@helper(lean=True)
def _fit_blend(
    network: Network,
    covariance: Array,
    x: tuple[float, float, float],
    label: float,
    p: float,
    weight: float,
) -> None:
    """A Kalman step. The filter remembers about the last quarter of the stream."""
    c, curvature = covariance, weight * p * (1.0 - p)
    gains = (
        c[0, 0] * x[0] + c[0, 1] * x[1] + c[0, 2] * x[2],
        c[1, 0] * x[0] + c[1, 1] * x[1] + c[1, 2] * x[2],
        c[2, 0] * x[0] + c[2, 1] * x[1] + c[2, 2] * x[2],
    )
    damping = 1.0 + curvature * (gains[0] * x[0] + gains[1] * x[1] + gains[2] * x[2])
    network.totals[N_BLENDED] += 1.0
    growth = 1.0 + 4.0 / min(network.totals[N_BLENDED] + 2000.0, 2.0**18)
    growth = (
        growth if c[0, 0] + c[1, 1] + c[2, 2] < 0.1 else 1.0
    )  # never much less sure than at first
    for a in range(3):
        network.blend[a] += gains[a] * weight * (label - p) / damping
        for b in range(a + 1):
            c[a, b] = c[b, a] = growth * (c[a, b] - gains[a] * gains[b] * curvature / damping)


@helper(lean=True)
def _add_gradient(network: Network, training: Trainer, room: Workspace, k: int) -> None:
    """Of example k, whose inputs are in ``room.z``."""
    hidden, output, z = training.hidden, training.output, room.z
    score = network.totals[BASE] + forward(hidden[WEIGHTS], output[WEIGHTS], z, room.sums)
    error = np.float32(training.targets[k, 1] * (training.targets[k, 0] - sigmoid(score)))
    for h in range(N_UNITS + 1):
        if h == N_UNITS or room.sums[h] > 0.0:
            factor = error
            if h < N_UNITS:
                factor *= output[WEIGHTS, h]
                output[GRADIENT, h] += error * room.sums[h]
            for j in range(len(z)):
                hidden[GRADIENT, h, j] += factor * z[j]


@helper(lean=True)
def _step(network: Network, training: Trainer, room: Workspace) -> None:
    """Most inputs are idle. So each is shrunk as a whole, and steps as far as it has mattered."""
    network.totals[N_STEPPED] += 1.0
    n_steps = min(network.totals[N_STEPPED], 2.0**16)  # so that it can follow a changing stream
    size = STEP / math.sqrt(1.0 + n_steps / 1000.0)
    rates = max(1.0 / n_steps, 0.002), min(max(10.0 / n_steps, AVERAGING), 1.0)
    hidden, output, sizes, kept = training.hidden, training.output, room.slopes, room.z
    sizes[:] = _TINY
    for h in range(N_UNITS + 1):
        for j in range(len(sizes)):
            sizes[j] += hidden[WEIGHTS, h, j] * hidden[WEIGHTS, h, j]
    mean = 0.0
    for j in range(len(sizes)):
        mean += math.sqrt(sizes[j]) / len(sizes)
    for j in range(len(sizes)):
        norm = math.sqrt(sizes[j])
        sizes[j] = size * min(0.2 + 0.8 * norm / mean, 8.0)
        kept[j] = max(1.0 - SHRINKAGE * sizes[j] / norm, 0.0)
    for h in range(N_UNITS + 1):
        parts = hidden[WEIGHTS, h], hidden[GRADIENT, h], hidden[SQUARES, h]
        _step_weights(parts, network.hidden[h], sizes, kept, rates)
    sizes[:], kept[:] = size, _ONE
    parts = output[WEIGHTS], output[GRADIENT], output[SQUARES]
    _step_weights(parts, network.output, sizes, kept, rates)


@helper(lean=True, inline=False)
def _step_weights(
    parts: tuple[Array, Array, Array],
    served: Array,
    sizes: Array,
    kept: Array,
    rates: tuple[float, float],
) -> None:
    weights, gradient, squares = parts
    forgetting, averaging = np.float32(rates[0]), np.float32(rates[1])
    for j in range(len(weights)):
        g, gradient[j] = gradient[j], _ZERO
        squares[j] += forgetting * (g * g + _TINY - squares[j])
        weights[j] = kept[j] * weights[j] + sizes[j] * g / np.sqrt(squares[j] + np.float32(1e-3))
        served[j] += averaging * (weights[j] + _TINY - served[j])


class SecondStage:
    """Looks after the network between the kernels' calls."""

    def __init__(self, n_columns: int, seed: int) -> None:
        n_own = N_OWN + n_columns + N_MARKS
        n_inputs = N_HISTORY + n_own + 1
        hidden, output = np.zeros((3, N_UNITS + 1, n_inputs), "f4"), np.zeros((3, N_UNITS), "f4")
        draws = np.random.default_rng(seed).normal(size=(N_UNITS, n_inputs))
        hidden[WEIGHTS, :N_UNITS] = 0.25 * draws / math.sqrt(n_inputs)
        output[WEIGHTS] = np.resize([0.3, -0.3], N_UNITS)
        self.network = Network(
            np.zeros_like(hidden[WEIGHTS]),
            np.zeros_like(output[WEIGHTS]),
            np.zeros((5, n_inputs), np.float32),
            np.zeros(n_columns, bool),
            np.zeros(N_MARKS, np.int64),
            np.full(N_MARKS, np.nan),
            # Until the blend is fitted, the network has met only the history's first days, which
            # are unlike the rest. So it is trusted by half.
            np.array([0.0, 0.0, 0.5]),
            np.array([0.0] * SEED + [seed % 2**52]),
        )
        self.training = Trainer(
            hidden,
            output,
            np.diag([0.03, 0.03, 0.2]),
            np.zeros((N_EXAMPLES, N_HISTORY), np.int8),
            np.zeros((N_EXAMPLES, n_own), np.float32),
            np.zeros((N_EXAMPLES, 2), np.float32),
            np.zeros((2, N_TRACKS * N_GROUPS)),
        )

    @property
    def n_learned(self) -> int:
        return int(self.network.totals[N_ROWS])

    @property
    def entropy(self) -> float:
        """Of a label, in nats."""
        rate = sigmoid(self.network.totals[BASE])
        return -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)

    def gains(self, least_rows: float) -> Array:
        """[track, group]: the loss lately spared a row, or NaN if it has had too few rows."""
        spared, n_rows = self.training.evidence.reshape(2, N_TRACKS, N_GROUPS)
        return np.asarray(spared / np.where(n_rows >= least_rows, n_rows, np.nan))

    def follow_columns(self, kinds: Sequence[str], sample: Array) -> None:
        """Mark the sample's common values, in the place of those that have gone."""
        network = self.network
        common: dict[tuple[int, float], int] = {}
        network.is_number[:] = [kind == "number" for kind in kinds]
        for j in (j for j, kind in enumerate(kinds) if kind == "category"):
            values, counts = np.unique(sample[~np.isnan(sample[:, j]), j], return_counts=True)
            is_common = np.minimum(counts, len(sample) - counts) > max(0.03 * len(sample), 20)
            common |= {
                (j, value): n for value, n in zip(values[is_common], counts[is_common], strict=True)
            }
        marked = set(zip(network.mark_columns, network.mark_values, strict=True))
        fresh = sorted(common.keys() - marked, key=lambda mark: (-common[mark], mark))
        is_gone = ~(sample[:, network.mark_columns] == network.mark_values).any(axis=0)
        places = sorted(np.flatnonzero(is_gone), key=lambda m: not np.isnan(network.mark_values[m]))
        for m, mark in zip(places, fresh, strict=False):
            network.mark_columns[m], network.mark_values[m] = mark
            self.training.own[: self._n_kept, m - N_MARKS] = np.nan
            self._reset(np.array([m - N_MARKS - 1]))

    def start_afresh(self, is_new: Array) -> None:
        """Forget the groups that now mean something else, and fade the others' evidence."""
        inputs = np.flatnonzero(is_new.ravel()[GROUP_OF])
        self.training.evidence[:] *= np.where(is_new.ravel(), 0.0, EVIDENCE_MEMORY)
        self.training.features[: self._n_kept, inputs] = MISSING
        self._reset(inputs)

    def _reset(self, inputs: Array) -> None:
        for array in (self.network.hidden, self.network.inputs, self.training.hidden):
            if self.n_learned:  # until then, the weights are the random ones that it starts from
                array[..., inputs] = 0.0

    @property
    def _n_kept(self) -> int:
        return min(int(self.network.totals[N_KEPT]), N_EXAMPLES)

    def _arrays(self) -> dict[str, Array]:
        """Views of all that is in use."""
        n_kept = self._n_kept
        examples = {name: getattr(self.training, name)[:n_kept] for name in Trainer._fields[3:6]}
        served = {f"served_{name}": getattr(self.network, name) for name in Network._fields[:2]}
        return self.network._asdict() | self.training._asdict() | served | examples

    def get_state(self) -> State:
        return {name: array.copy() for name, array in self._arrays().items()}

    def set_state(self, state: State) -> None:
        self.network.totals[:] = state["totals"]
        is_inside = np.isin(state["mark_columns"], range(len(self.network.is_number))).all()
        if not is_inside or not 0 <= self.network.totals[N_KEPT] < 2**53:
            raise ValueError("the saved network does not fit the model's columns")
        for name, array in self._arrays().items():
            check_like(name, state[name], array)
            array[...] = state[name]

    def sample(self, n_rows: int) -> tuple[Array, Array]:
        """The standardised inputs of some recent rows, and the rows that each stands for."""
        chosen = np.arange(0, self._n_kept, self._n_kept // n_rows + 1)
        return _inputs_of(self.network, self.training, chosen), self.training.targets[chosen, 1]

    def shares(self, z: Array) -> tuple[Array, Array, Array]:
        """How these rows' scores come about, against the usual row's.

        The shares of the history's groups, and of the inputs that follow the first stage's score.
        Last, the factor by which that score counts.
        """
        network = self.network
        slopes = network.blend[2] * slopes_of(network, z).astype(np.float64)
        shares = slopes * (z - network.inputs[USUAL])
        starts = np.flatnonzero(np.diff(GROUP_OF, prepend=-1))
        factors = network.blend[1] + slopes[:, N_HISTORY] * network.inputs[SCALE, N_HISTORY]
        return (
            np.add.reduceat(shares[:, :N_HISTORY], starts, 1),
            shares[:, N_HISTORY + 1 : -1],
            factors,
        )
