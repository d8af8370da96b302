"""What a model knows of its training rows: from the buffer, or from a summary in its place."""

from olp._base.state import State
from olp._estimators.fitted import Fitted
from olp._estimators.serving import explainer_of
from olp._explain.drift import Comparison, profiles
from olp._explain.overview import overview
from olp._explain.readout import Sample
from olp._models.shares import sampled_rows

_MAX_KEPT_TERMS = 10_000


def has_sample(fitted: Fitted) -> bool:
    return fitted.summary is not None or len(sampled_rows(fitted.model)[1]) > 0


def overview_of(fitted: Fitted) -> State:
    return fitted.summary or overview(explainer_of(fitted), _sample(fitted))


def comparison_of(fitted: Fitted) -> Comparison:
    return Comparison(_profiles(fitted), fitted.columns, fitted.model.n_seen)


def summary_of(fitted: Fitted) -> State:
    """What a file without buffers keeps in place of the rows."""
    found = overview_of(fitted)
    kept = {name: found[name][:_MAX_KEPT_TERMS] for name in ("names", "sizes")}
    return found | kept | {"profiles": _profiles(fitted)}


def _profiles(fitted: Fitted) -> list[State]:
    if fitted.summary is not None and fitted.summary["profiles"]:
        return list(fitted.summary["profiles"])
    sample = _sample(fitted)
    return profiles(sample, explainer_of(fitted).scores(sample.matrix, as_of_now=True))


def _sample(fitted: Fitted) -> Sample:
    if not len(sampled_rows(fitted.model)[1]):
        cure = "Use the model that has its buffers" if fitted.serving_only else "Learn more rows"
        raise ValueError(f"The model holds no training rows to measure this on. {cure}.")
    return Sample(fitted.model, fitted.columns)
