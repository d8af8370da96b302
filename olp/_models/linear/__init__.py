"""One weight a column: for the classifier, the ranker and the regressor."""

from olp._base.checks import check_number, is_auto
from olp._models.base import Model
from olp._models.combining import combiner_of
from olp._models.linear.merging import LinearCombiner
from olp._models.linear.model import GradedModel, LinearModel, LinearRanking, TwoClassModel
from olp._models.published import PublishedClassifier, PublishedModel, PublishedRanking, oam_model
from olp._models.settings import Settings, Setup, count_buffers, top_share, vector_norm
from olp.losses._loss import ENTROPY, as_loss
from olp.online.tasks import RankingTask, ResidualTask

combiner_of.register(LinearModel, LinearCombiner)


def classifier(setup: Setup, settings: Settings) -> Model:
    loss, task = as_loss(settings["loss"]), RankingTask(vector_norm(settings["norm"]), setup.radius)
    n_groups = count_buffers(settings)
    if settings["solver"] == "adaptive":
        return TwoClassModel(setup, task, loss, n_groups, top_share(settings))
    if settings["max_fpr"] is not None:
        raise ValueError('max_fpr needs solver="adaptive".')
    if settings["solver"] == "olp":
        return PublishedClassifier(setup, task, loss, n_groups)
    return oam_model(setup, task, settings)


def ranker(setup: Setup, settings: Settings) -> Model:
    loss, task = as_loss(settings["loss"]), RankingTask(vector_norm(settings["norm"]), setup.radius)
    kind = LinearRanking if settings["solver"] == "adaptive" else PublishedRanking
    return kind(setup, task, loss)


def regressor(setup: Setup, settings: Settings) -> Model:
    given, p = settings["bandwidth"], vector_norm(settings["norm"])
    bandwidth = 0.0 if is_auto(given) else check_number("bandwidth", given)
    if settings["solver"] == "adaptive":
        return GradedModel(setup, RankingTask(p, setup.radius), ENTROPY, bandwidth)
    task = ResidualTask(p, setup.radius, bandwidth or 1.0)
    return PublishedModel(setup, task, ENTROPY, setup.width)
