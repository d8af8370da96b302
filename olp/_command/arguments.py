"""The commands and their flags. Nothing heavy is imported here, so that --help is quick."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import olp
from olp._base.wording import flag
from olp._readers.base import as_delimiter, as_encoding

Flags: TypeAlias = dict[str, Any]  # only those given, so that --resume can tell them from defaults

CHECKPOINT_EVERY = 1_000_000
# The flags that name a column's kind.
KIND_FLAGS = {
    "number": "number",
    "categorical": "category",
    "text": "text",
    "date": "date",
    "clock": "clock",
    "ignore": "ignore",
}

# The arguments of `alerts`.
ALERT_GOALS = {
    "alert_rate": "flag this share of the rows",
    "precision": "flag rows so that this share of them is positive",
    "recall": "flag this share of the positive rows",
}

# The estimators check these values themselves. A test keeps the list equal to their parameters.
PARAMETERS = {
    "solver": "adaptive (the default), olp, oam-seq or oam-gra",
    "features": "auto (the default), linear, effects or nonlinear",
    "max_fpr": "optimise the AUC up to this false positive rate, such as 0.05",
    "half_life": "rows after which the past counts half",
    "max_megabytes": "the most that the effects model's tables may grow to (512)",
    "buffer": "rsx (the default), rsx2, rs, fifo or all",
    "buffer_size": "rows held for pairing",
    "stratify": "auto, true or false: one buffer a class",
    "loss": "logistic, hinge, squared_hinge or squared",
    "eta0": "step size",
    "alpha": "L2 penalty",
    "norm": "the ball that each step is projected on, such as l2 or l1",
    "radius": "the ball's radius",
    "penalty": "for a metric: the weight of that norm in the loss",
    "average": "true, or false to serve the last iterate",
    "n_components": "dimensions that a metric keeps",
    "n_landmarks": "rows on which a metric is kernelised",
    "gamma": "with --n-landmarks: the RBF kernel's coefficient",
}


class UsageError(ValueError):
    """A bad flag."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="CSV, JSON, Parquet, Arrow, LIBSVM...; - is stdin")
    add("--model", required=True, metavar="OUT", help="the model file to write")
    add("--target", metavar="COL", help="the label's column, by name; -1 is the last")
    tasks = ("auc", "rank", "metric")
    add("--task", choices=tasks, help="default: rank if there are query ids, otherwise auc")
    add("--positive", metavar="LABEL", help="the label to score high, against all others")
    add("--qid", metavar="COL", help="pair rows only within the queries of this column")
    _pair(parser)
    add("--weight", metavar="COL", help="the column of row weights")
    late = _late_labels(parser)
    late("--wait", metavar="TIME", help="how long one may take, such as 7d; or a deadlines' column")
    late("--id", metavar="COL", help="the events' ids, by which those that wait can be labelled")
    choices = parser.add_argument_group("a recommender, from a log of choices").add_argument
    for role in ("user", "item"):
        choices(flag(role), metavar="COL", help=f"the column of the {role}s' ids")
        kept = f"how many {role}s it remembers; default: 1,000,000"
        choices(flag(f"max_{role}s"), type=_at_least(1), metavar="N", help=kept)
    add("--ignore", action="append", metavar="COL", help="leave a column out; may be repeated")
    add("--categorical", action="append", metavar="COL", help="read it as categories")
    for kind, meaning in (("number", "numbers"), ("text", "free text"), ("date", "dates")):
        add(flag(kind), action="append", metavar="COL", help=f"read it as {meaning}")
    add("--clock", action="append", metavar="COL", help="the date that is the event's time")
    add("--slots", type=_at_least(2), metavar="N", help="features a category column gets; linear")
    add("--seed", type=_at_least(0), metavar="N", help="default: 0")
    add("--resume", action="store_true", help="carry on from the checkpoint, or with new files")
    _switch(parser, "--fresh-input", "with --resume: drop unfinished files; take FILEs as new")
    every = f"default: {CHECKPOINT_EVERY:,}"
    add("--checkpoint-every", type=_at_least(1), metavar="ROWS", help=every)
    add("--scheduler", metavar="ADDRESS", help="spread the files over this Dask cluster's workers")
    _switch(parser, "--no-buffers", "save for serving only, without the buffered training rows")
    _report(parser)
    reading = _reading(parser, labelled=True)
    reading.add_argument("--n-features", type=_at_least(1), metavar="N", help="sparse rows' width")
    group = parser.add_argument_group("the estimator's parameters")
    for name, summary in PARAMETERS.items():
        group.add_argument(flag(name), metavar="VALUE", help=summary)


def _predict(parser: argparse.ArgumentParser) -> None:
    _file_and_model(parser, help="the model file")
    parser.add_argument("--id", action="append", metavar="COL", help="copy a column to the output")
    output = "CSV, unless it ends in .parquet or .jsonl; default: stdout"
    parser.add_argument("-o", "--output", metavar="OUT", help=output)
    _pair(parser)
    _switch(parser, "--single", "score single rows, though the model learned from pairs")
    goals = parser.add_argument_group(
        "a column of alerts, for one goal"
    ).add_mutually_exclusive_group()
    for name, meaning in ALERT_GOALS.items():
        goals.add_argument(flag(name), type=_share, metavar="SHARE", help=meaning)
    reasons = "add each row's N weightiest terms, with their shares of its score"
    parser.add_argument("--reasons", type=_at_least(1), metavar="N", help=reasons)
    top = "for a recommender: the items to list for each user; default: 10"
    parser.add_argument("--top", type=_at_least(1), metavar="N", help=top)
    _late_labels(parser)("--target", metavar="COL", help="labels to play; default: as in training")
    _reading(parser, labelled=False)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _file_and_model(parser, action="append", help="the model file; give two to compare them")
    _switch(parser, "--json", "print one JSON object")
    parser.add_argument("--target", metavar="COL", help="default: as in training")
    parser.add_argument("--qid", metavar="COL", help="default: as in training")
    _pair(parser)
    parser.add_argument("--weight", metavar="COL", help="how many rows each one stands for")
    _late_labels(parser)
    _report(parser)
    _reading(parser, labelled=True)


def _inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="M")
    top = "features to list; default: 15"
    parser.add_argument("--top", type=_at_least(0), default=15, metavar="N", help=top)


def _serve(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="where the log and the checkpoint are kept")
    add("--model", metavar="M", help="the model that a new folder starts from")
    add("--host", default="127.0.0.1", help="any but loopback needs a token in $OLP_TOKEN")
    add("--port", type=_at_least(0), default=8000, help="default: 8000; 0 takes a free one")
    add("--checkpoint-every", default="1min", metavar="DURATION", help="default: 1min")
    add("--keep", metavar="DURATION", help="delete older entries from the log; default: keep all")


def _rebuild(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="of a service that is not running")
    span = "leave out the labels that arrived in this span; UTC, unless the times have an offset"
    add("--skip-labels", action="append", nargs=2, metavar=("FROM", "UNTIL"), help=span)
    add("--forget", action="append", metavar="COL=VALUE", help="erase the events with this value")


def _file_and_model(parser: argparse.ArgumentParser, **of_model: Any) -> None:
    parser.add_argument("file", metavar="FILE", help="a file as for train; - is stdin")
    parser.add_argument("--model", required=True, metavar="M", **of_model)


def _pair(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pair",
        action="append",
        nargs=3,
        metavar=("NAME", "FIRST", "SECOND"),
        help="rows are pairs, and these two columns hold NAME for each side; the first side is "
        "preferred, unless --target says who won; may be repeated, and may hold a *",
    )


def _late_labels(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("labels that come late").add_argument
    add("--known", metavar="COL", help="when each label arrived; default: at the end of its wait")
    return add


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="OUT.html", help="write a page of curves")


def _reading(parser: argparse.ArgumentParser, labelled: bool) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reading")
    add = group.add_argument
    headless = "without a header, columns are named 0, 1, 2..."
    add("--header", action=argparse.BooleanOptionalAction, help=headless)
    add("--skip", type=_at_least(0), metavar="LINES", help="lines above the table")
    add("--delimiter", type=_checked(as_delimiter), metavar="CHAR", help="default: as the header's")
    add("--quoting", choices=("double", "backslash", "none"), help="default: as the rows show")
    add("--encoding", type=_checked(as_encoding), metavar="NAME", help="default: utf-8")
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ','; allows thousands separators")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y; default: as the rows show")
    add("--missing", action="append", metavar="WORD", help="another spelling of a missing cell")
    add("--zero-based", action=argparse.BooleanOptionalAction, help="LIBSVM: features count from 0")
    if labelled:
        _switch(group, "--skip-unlabelled", "pass over rows that have no label")
    return group


def _switch(parser: argparse._ActionsContainer, name: str, summary: str) -> None:
    parser.add_argument(name, action="store_true", default=None, help=summary)


def _at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.replace("_", "").isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} up")
        return int(text)

    return whole_number


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.01")


def _checked(read: Callable[[str], str]) -> Callable[[str], str]:
    def value(text: str) -> str:
        try:
            return read(text)
        except ValueError as error:  # whose message argparse would drop
            raise argparse.ArgumentTypeError(str(error).removesuffix(".")) from None

    return value


COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None]]] = {
    "train": ("learn a model from files, in one pass", _train),
    "predict": ("write a score for each row of a file", _predict),
    "evaluate": ("measure a model on labelled rows", _evaluate),
    "inspect": ("show a model's settings and weightiest features", _inspect),
    "serve": ("score and learn over HTTP, and keep a log", _serve),
    "rebuild": ("replay a service's log, without bad labels or without a customer", _rebuild),
    "demo": ("catch fraud in generated payments; writes to ./olp-demo", lambda _: None),
}


def parse(words: list[str]) -> tuple[str, Flags]:
    """The subcommand and its flags."""
    parser = _Parser(prog="olp", description=olp.__doc__)
    parser.add_argument("--version", action="version", version=f"olp {olp.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_flags) in COMMANDS.items():
        add_flags(commands.add_parser(name, help=summary, description=summary))
    if not words:
        parser.print_help()
        parser.exit()
    arguments, unknown = parser.parse_known_args(words)
    if arguments.command == "train" and not any(w.startswith("-") and w != "-" for w in unknown):
        arguments.files += unknown  # files may also stand after the flags
    elif unknown:
        commands.choices[arguments.command].error(f"unknown argument {unknown[0]}")
    flags = {name: value for name, value in vars(arguments).items() if value not in (None, [])}
    return flags.pop("command"), flags
