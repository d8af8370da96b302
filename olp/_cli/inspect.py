"""``olp inspect``: what a model file holds."""

import argparse

from olp._cli.console import say, some
from olp._cli.describe import facts, settings
from olp._cli.importance import weightiest
from olp._cli.serving import load


def run(arguments: argparse.Namespace) -> None:
    model, record = load(arguments.model)
    lines = facts(model, record)
    if model._encoder is not None:
        kinds = model._encoder.kinds_
        for kind in dict.fromkeys(kinds.values()):
            lines.append((kind, some([name for name in kinds if kinds[name] == kind], 30)))
    say(type(model).__name__, *(f"  {topic:<14}{text}" for topic, text in lines))
    say("Settings", *(f"  {name:<14}{value}" for name, value in settings(model)))
    meaning, features = weightiest(model, record, arguments.top)
    say(f"Weightiest features. {meaning}")
    for name, effect in features:
        say(f"  {effect:>10.4g}  {name}")
