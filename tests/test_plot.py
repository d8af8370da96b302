import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError

from olp import AUCClassifier, plot
from olp.buffers import Buffer, RSx
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def trackers():
    given = [LiveAUC(window=50), BufferRegret(exact=True), AllPairsRegret(n_pairs=64)]
    model = AUCClassifier(solver="olp", buffer="fifo", buffer_size=8, radius=1, trackers=given)
    return model.set_params(random_state=0).fit(*make_classification(300, random_state=0)).trackers_


def drawn(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def test_live_auc_ends_at_the_report(ax, trackers):
    assert plot.live_auc(trackers[0], ax=ax, label="$\\nonsense$") is ax
    report, lines = trackers[0].report(), drawn(ax)
    assert lines["$\\nonsense$"][-1] == [300, report.auc]
    assert lines["last 50 rounds"][-1] == [300, report.recent_auc]
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 300, 1]) == {report.low, report.high}


def test_regret_comes_with_its_bound_if_it_has_one(ax, trackers):
    plot.regret(trackers[2], ax=plot.regret(trackers[1], ax=ax))
    reports, lines = [*trackers[1].history, trackers[1].report()], drawn(ax)
    assert list(lines) == ["buffer regret", "its bound", "all-pairs regret"]
    assert lines["buffer regret"] == [[r.n_samples, r.regret] for r in reports]
    assert lines["its bound"] == [[r.n_samples, r.bound] for r in reports]
    low, high = ax.get_ylim()
    assert low < min(r.regret for r in reports) and high > max(r.bound for r in reports)


def test_auc_by_buffer_size_sorts_and_averages(ax):
    plot.auc_by_buffer_size([100, 1], {"a": [0.9, 0.6], "b": [[0.5, 1], [0.25, 0.75]]}, ax=ax)
    assert drawn(ax) == {"a": [[1, 0.6], [100, 0.9]], "b": [[1, 0.5], [100, 0.75]]}


def test_kept_positions_are_the_buffers_own(ax):
    plot.kept_positions(["fifo", RSx()], buffer_size=20, n_rows=50, random_state=3, ax=ax)
    fifo, rsx = ([int(line[0, 0]) for line in marks.get_segments()] for marks in ax.collections)
    assert fifo == list(range(30, 50))
    assert rsx == sorted(set(Buffer("rsx", 20, 3).extend(np.zeros((50, 1))).positions))


def test_what_cannot_be_drawn_is_refused(ax, trackers):
    with pytest.raises(ValueError, match="must be a LiveAUC"):
        plot.live_auc(trackers[1], ax=ax)
    with pytest.raises(NotFittedError):
        plot.regret(BufferRegret(), ax=ax)
    early = AUCClassifier(trackers=[LiveAUC(), BufferRegret()]).partial_fit([[1.0]], [0])
    for draw, tracker in zip((plot.live_auc, plot.regret), early.trackers_, strict=True):
        with pytest.raises(ValueError, match="until"):
            draw(tracker, ax=ax)
    with pytest.raises(ValueError, match="a row for each"):
        plot.auc_by_buffer_size([1, 2], {"a": [0.5]}, ax=ax)
    with pytest.raises(ValueError, match="policy"):
        plot.kept_positions(["lifo"], ax=ax)


@pytest.mark.slow
def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import olp; olp.plot.kept_positions()"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ImportError" in run.stderr and 'pip install ".[plot]"' in run.stderr
