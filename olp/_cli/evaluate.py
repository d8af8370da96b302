"""``olp evaluate``: print how well a model ranks labelled rows."""

import argparse
import json

from olp._cli.arguments import given_flags
from olp._cli.console import say
from olp._cli.progress import Bar
from olp._core.files import check_output
from olp._reports.evaluation import evaluate, in_words
from olp._reports.page import write_evaluation
from olp._runs.scoring import Scoring


def run(arguments: argparse.Namespace) -> None:
    if arguments.report:
        check_output(arguments.report, [arguments.file, arguments.model])
    flags = given_flags(arguments)
    scoring = Scoring(flags, labelled=True, watch=Bar)
    measures, scored = evaluate(scoring, keep_scores=bool(arguments.report))
    if arguments.json:
        say(json.dumps(measures))
    else:
        say(*(f"{title:<19}{text}" for title, text in in_words(measures)))
    if arguments.report:
        write_evaluation(flags, scoring.model, scoring.record, in_words(measures), scored)
