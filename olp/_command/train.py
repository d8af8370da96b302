"""``olp train``: learn from files, and say what was learned."""

from olp._command.console import say, warn
from olp._command.describe import SORTED, facts
from olp._command.flags import Flags
from olp._command.importance import weightiest
from olp._command.page import write_training
from olp._command.progress import Bar
from olp._command.run_progress import live_figures
from olp._command.signals import Signals
from olp._command.training import Audience, save_finished, train

_N_KEPT_FEATURES = 200


def run(flags: Flags, signals: Signals) -> None:
    path, (model, record) = flags["model"], train(flags, Audience(say, Bar, signals))
    if record.flags.get("no_buffers") and record.n_rows and not hasattr(model, "explain"):
        record.importance = weightiest(model, record, _N_KEPT_FEATURES)[:2]
    save_finished(model, record, path)
    for topic, text in live_figures(model):
        warn(f"{record.n_rows:,} rows, {topic} {text}")
    say("Learned", *(f"  {topic:<12}{text}" for topic, text in facts(model, record)))
    if record.sorted_by_label:
        say(f"  {'note':<12}{SORTED}")
    say(f"Saved {path}")
    if "report" in record.flags:
        write_training(record.flags["report"], path, model, record)
        say(f"Saved {record.flags['report']}")
