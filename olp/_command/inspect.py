"""``olp inspect``: what a model file holds."""

import argparse

from olp._base.wording import some
from olp._command.console import say
from olp._command.describe import facts, settings
from olp._command.feed import layout_of
from olp._command.importance import weightiest
from olp._command.run_scoring import load_with_record


def run(arguments: argparse.Namespace) -> None:
    model, record = load_with_record(arguments.model)
    lines = facts(model, record)
    if hasattr(model, "features_"):
        lines.append(("model", model.features_))
    if layout_of(model) is not None:
        kinds = model.kinds_
        for kind in dict.fromkeys(kinds.values()):
            lines.append((kind, some([name for name in kinds if kinds[name] == kind], 30)))
    say(type(model).__name__, *(f"  {topic:<14}{text}" for topic, text in lines))
    say("Settings", *(f"  {name:<14}{value}" for name, value in settings(model)))
    found = weightiest(model, record, arguments.top)
    say(f"Weightiest features. {found.meaning}")
    for name, effect in found.with_examples():
        say(f"  {effect:>10.4g}  {name}")
