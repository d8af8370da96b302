"""``olp evaluate``: print how well a model ranks labelled rows, or which of two ranks better."""

import argparse
import json

from olp._base.files import check_output
from olp._command.arguments import UsageError, given_flags
from olp._command.console import say
from olp._command.evaluation import Measures, compare, evaluate, in_words
from olp._command.flags import Flags
from olp._command.page import write_evaluation
from olp._command.progress import Bar
from olp._command.run_scoring import Scoring


def run(arguments: argparse.Namespace) -> None:
    flags, paths = given_flags(arguments), arguments.model
    if len(paths) > 2:
        raise UsageError(
            f"--model was given {len(paths)} times. Give it once, or twice to compare."
        )
    if len(paths) == 2:
        _compare(flags, paths)
        return
    flags["model"] = paths[0]
    if arguments.report:
        check_output(arguments.report, [arguments.file, *paths])
    scoring = Scoring(flags, labelled=True, watch=Bar)
    measures, scored = evaluate(scoring, keep_scores=bool(arguments.report))
    if arguments.json:
        say(json.dumps(measures))
    else:
        say(*_lines(measures))
    if arguments.report:
        write_evaluation(flags, scoring.model, scoring.record, in_words(measures), scored)


def _compare(flags: Flags, paths: list[str]) -> None:
    if "report" in flags:
        raise UsageError("--report describes one model. Leave it out, or give --model once.")
    both, (difference, low, high) = compare(flags, paths, Bar)
    if flags.get("json"):
        models = [{"model": path, **its} for path, its in zip(paths, both, strict=True)]
        ends = {"auc_difference_low": low, "auc_difference_high": high}
        say(json.dumps({"models": models, "auc_difference": difference, **ends}))
        return
    for path, measures in zip(paths, both, strict=True):
        say(path, *(f"  {line}" for line in _lines(measures)))
    say(
        f"AUC of {paths[0]} less {paths[1]}: {difference:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})",
        "These rows do not show which is better."
        if low <= 0 <= high
        else f"{paths[high < 0]} ranks better.",
    )


def _lines(measures: Measures) -> list[str]:
    return [f"{title:<19}{text}" for title, text in in_words(measures)]
