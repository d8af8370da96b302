"""Draw the pictures in docs/images/. Without --data, only those of docs/benchmarks.md's tables."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import published, regret
from benchmarks.datasets import load, splits
from olp import AUCClassifier, plot
from olp.bounds import certify
from olp.trackers import LiveAUC

IMAGES = Path(__file__).parent.parent / "docs" / "images"
TABLES = IMAGES.parent / "benchmarks.md"
BLUE, GREY = "#1f6fb5", "#8a94a3"


def read_table(first_cell: str) -> dict[str, dict[str, str]]:
    """The table whose header starts so, by row and then by column."""
    lines = TABLES.read_text("utf-8").splitlines()
    rest = dropwhile(lambda line: not line.startswith(f"| {first_cell} |"), lines)
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in takewhile(bool, rest)
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def event_streams(figure: Figure) -> None:
    table = read_table("frozen / live / late")
    streams = [name for name in next(iter(table.values())) if not name.startswith("mean")]
    axes = figure.subplots(1, len(streams), sharey=True)
    for ax, stream in zip(axes, streams, strict=True):
        for place, (learner, cells) in enumerate(table.items()):
            frozen, *live = map(float, cells[stream].split(" / ")[:2])
            colour = BLUE if learner.startswith("olp") else GREY
            ax.plot([frozen, *live], [place] * (1 + len(live)), color=colour)
            ax.plot(frozen, place, "o", color=colour, markerfacecolor="white", label="frozen")
            ax.plot(live, [place] * len(live), "o", color=colour, label="still learning")
        ax.set_title(stream + "*" * (stream == "flights"))
        ax.margins(0.15)
        low, high = ax.get_xlim()
        ax.set_xlim(min(low, high - 0.05), high)  # or a gap of 0.003 would look wide
        ax.locator_params(axis="x", nbins=3)
        ax.grid(axis="y", color="0.92")
    axes[0].set_yticks(range(len(table)), list(table))
    axes[0].invert_yaxis()
    figure.legend(handles=axes[0].lines[1:3], loc="outside upper right", ncols=2, frameon=False)
    note = "AUC on the last fifth of each stream.  * Spots a late departure; it is no forecast."
    figure.supxlabel(note, fontsize="medium")


def speed(figure: Figure) -> None:
    ratios = {job: float(row["olp is faster by"]) for job, row in read_table("job").items()}
    ax, widths = figure.subplots(), np.array(list(ratios.values()))
    colours = [BLUE if ratio > 1 else GREY for ratio in widths]
    bars = ax.barh(list(ratios), widths - 1, left=1, color=colours)
    ax.bar_label(bars, [f"{ratio:.2f}" for ratio in widths], padding=3, fontsize="small")
    ax.set(xscale="log", xlim=(widths.min() / 2, widths.max() * 2), xlabel="olp's speed ÷ peer's")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()


def live_auc(figure: Figure, folder: Path) -> None:
    train, test = next(splits(*load(folder, "adult")))
    model = AUCClassifier(trackers=[LiveAUC()], random_state=0).fit(*train)
    ax, final = figure.subplots(), model.score(*test)
    label = f"final model on held-out rows: {final:.3f}"
    ax.axhline(final, color="0.25", linestyle="--", linewidth=1, label=label)
    plot.live_auc(model.trackers_[0], ax=ax)
    ax.set_title("AUCClassifier() on the Adult census data: one pass, no scaling")
    ax.set_xticks([100, 1000, 10_000], ["100", "1,000", "10,000"])
    ax.set_xlim(left=100)


def regrets(figure: Figure, folder: Path) -> None:
    axes = figure.subplots(1, 2, sharey=True)
    for name, policy in regret.POLICIES.items():
        trackers = regret.watch(policy, 64, regret.stream(8192, False, seed=0), seed=0)
        for ax, tracker in zip(axes, trackers, strict=True):
            plot.regret(tracker, ax=ax, label=name)
    axes[0].set_title("On the buffer's pairs")
    axes[1].set(title="On all pairs", ylabel="")


def buffer_sizes(figure: Figure, folder: Path) -> None:
    aucs = published.measure(folder, "ijcnn1")
    ax = plot.auc_by_buffer_size(published.SIZES, aucs, ax=figure.subplots())
    for line, theirs in zip(list(ax.lines), published.PAPER["ijcnn1"], strict=True):
        label = f"{line.get_label()}, Kar et al."
        ax.plot(published.SIZES, theirs, "x:", color=line.get_color(), label=label)
    ax.legend(loc="lower right", fontsize="small", frameon=False)
    ax.set_title("ijcnn1, five splits")


def kept_positions(figure: Figure, folder: Path) -> None:
    plot.kept_positions(random_state=0, ax=figure.subplots())


def certificate(figure: Figure, folder: Path) -> None:
    """The first example of docs/how/certificates.md."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=60_000)
    X = 0.6 * rng.random((60_000, 2)) + 0.4 * y[:, None] * [1, 0.5]
    X, X_test, y, y_test = X[:50_000], X[50_000:], y[:50_000], y[50_000:]
    model = AUCClassifier(radius=1, random_state=0).fit(X, y)
    result = certify(model, X, y, low=0, high=1, X_test=X_test, y_test=y_test)
    plot.certificate(result, ax=figure.subplots())


FROM_TABLES = {"event-streams": (event_streams, (10, 3.2)), "speed": (speed, (8.5, 4.2))}
FROM_RUNS: dict[str, tuple[Callable[[Figure, Path], None], tuple[float, float]]] = {
    "live-auc": (live_auc, (7, 3.4)),
    "regret": (regrets, (8.5, 4)),
    "buffer-size": (buffer_sizes, (7, 3.6)),
    "kept-positions": (kept_positions, (7, 2.6)),
    "certificate": (certificate, (7, 4.2)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="see docs/benchmarks.md")
    pictures = dict(FROM_TABLES)
    if folder := parser.parse_args().data:
        for name, (draw, size) in FROM_RUNS.items():
            pictures[name] = partial(draw, folder=folder), size
    IMAGES.mkdir(exist_ok=True)
    for name, (draw, size) in pictures.items():
        figure = Figure(size, layout="constrained")
        draw(figure)
        for ax in figure.axes:
            ax.spines[["top", "right"]].set_visible(False)
        figure.savefig(IMAGES / f"{name}.png", dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
