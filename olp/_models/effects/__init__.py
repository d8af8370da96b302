"""A sum of effects, each found by a hash: for tables of ids, text, times and numbers."""

from olp._base.checks import is_auto
from olp._models.base import Model
from olp._models.combining import combiner_of
from olp._models.effects.explain import effects_shares, measure_effects
from olp._models.effects.link import Link, never_rises
from olp._models.effects.merging import EffectsCombiner
from olp._models.effects.model import EffectsModel, EffectsRanking
from olp._models.settings import Settings, Setup, count_buffers, linear_only, top_share
from olp._models.shares import measure_reference, shares_of
from olp.losses._loss import MarginLoss, as_loss

LAYOUT = "keys"

shares_of.register(EffectsModel, effects_shares)
measure_reference.register(EffectsModel, measure_effects)
combiner_of.register(EffectsModel, EffectsCombiner)


def refusal(settings: Settings) -> str | None:
    """Why the settings do not suit this family, if they do not."""
    if name := linear_only(settings):
        return f"{name}={settings[name]!r} is for linear models"
    if not never_rises(as_loss(settings["loss"])):
        return f"loss={settings['loss']!r} rises again for a pair that is far in the right order"
    if not is_auto(settings["eta0"]) or not settings["average"]:
        return (
            "eta0 and average shape gradient steps, and here each effect's variance sets its step"
        )
    if settings["n_passes"] != 1:
        return "n_passes would show rows twice, and the priors are learned from rows that are new"
    if any(tracker._needs_iterates for tracker in settings["trackers"] or ()):
        return "Regret needs a fixed ball of models, and the terms change with the stream"
    return None


def classifier(setup: Setup, settings: Settings) -> Model:
    link = Link(_checked_loss(settings), top_share(settings))
    return EffectsModel(setup, link, count_buffers(settings), two_classes=True)


def ranker(setup: Setup, settings: Settings) -> Model:
    return EffectsRanking(setup, Link(_checked_loss(settings), 1.0))


def _checked_loss(settings: Settings) -> MarginLoss:
    if reason := refusal(settings):
        raise ValueError(
            f'{reason}. Leave it out with features="effects", or use features="linear".'
        )
    return as_loss(settings["loss"])
