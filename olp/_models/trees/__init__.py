"""A sum of small trees, which are grown on the buffer and stepped on the stream."""

from olp._models.base import Model
from olp._models.combining import Combiner, combiner_of
from olp._models.settings import Settings, Setup, count_buffers, refuse_linear_only, top_share
from olp._models.shares import keep_reference, measure_reference, shares_of
from olp._models.trees.explain import keep_both_references, leaf_covers, stacked_shares, tree_shares
from olp._models.trees.model import BoostedModel, BoostedRanking, BoostedTwoClassModel
from olp._models.trees.stacked import StackedClassifier, StackedRanking, TreesOnEffects
from olp.losses._loss import as_loss

LAYOUT = "keys"

shares_of.register(BoostedModel, tree_shares)
measure_reference.register(BoostedModel, leaf_covers)
shares_of.register(TreesOnEffects, stacked_shares)
keep_reference.register(TreesOnEffects, keep_both_references)


def classifier(setup: Setup, settings: Settings) -> Model:
    refuse_linear_only(settings)
    kind = StackedClassifier if _needs_effects(setup) else BoostedTwoClassModel
    return kind(setup, as_loss(settings["loss"]), count_buffers(settings), top_share(settings))


def ranker(setup: Setup, settings: Settings) -> Model:
    refuse_linear_only(settings)
    kind = StackedRanking if _needs_effects(setup) else BoostedRanking
    return kind(setup, as_loss(settings["loss"]))


def _needs_effects(setup: Setup) -> bool:
    """Unless all columns are numbers. One that starts empty may turn out to be a category."""
    is_mixed = setup.columns is not None and set(setup.columns.kinds) != {"number"}
    return setup.constant("n_stages", 1 + is_mixed) == 2


@combiner_of.register(BoostedModel)
@combiner_of.register(TreesOnEffects)
def _refuse_to_merge(model: Model) -> Combiner:
    raise ValueError(
        'Models with features="nonlinear" cannot be merged: each grows its own trees, so '
        "their weights belong to different features."
    )
