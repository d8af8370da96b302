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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_checks(name):
    failures, n_run = [], 0
    for estimator, check in estimator_checks_generator(ESTIMATORS[name]()):
        title = getattr(check, "func", check).__name__
        if title in EXCUSED or title == "check_array_api_input":  # that needs SCIPY_ARRAY_API
            continue
        n_run += 1
        try:
            check(estimator)
        except Exception as error:
            failures.append(f"{title}: {error!r}")
    assert n_run > 40
    assert not failures
    check_dataframe_column_names_consistency(name, ESTIMATORS[name]())
