import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)

from tests.estimators.common import ESTIMATORS

# Weighting a row is not repeating it. SGDClassifier is excused from the same two.
EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
}
# The check looks only at predict and transform, which these lack or which ignore the weights.
PASS_THEM = {"kernel", "kernel-olp", "similarity-olp"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_checks(name):
    failures, titles = {}, []
    for estimator, check in estimator_checks_generator(ESTIMATORS[name]()):
        title = getattr(check, "func", check).__name__
        if title == "check_array_api_input":  # that needs SCIPY_ARRAY_API
            continue
        titles.append(title)
        try:
            check(estimator)
        except Exception as error:
            failures[title] = repr(error)
    assert len(titles) > 40
    # An excused check must still fail.
    assert failures.keys() == (set() if name in PASS_THEM else EXCUSED & set(titles)), failures
    check_dataframe_column_names_consistency(name, ESTIMATORS[name]())
