"""Noticing that a ranker's rows form no pair, as when only the clicks were logged."""

from collections.abc import Hashable

from olp._core.batch import Batch

_N_REMEMBERED = 2**16  # queries
# Queries without a pair are usual where clicks are rare, but not those that have a click.
_MANY, _MANY_RELEVANT = 2000, 50


class Unpaired:
    def __init__(self) -> None:
        self._labels: dict[Hashable, float] = {}
        self.n_queries = self._n_relevant = 0

    def finds_pair(self, batch: Batch) -> bool:
        """Whether a row's label differs from an earlier one of its query."""
        if len(self._labels) > _N_REMEMBERED:
            self._labels.clear()
        ids = [None] * len(batch) if batch.query is None else batch.query.tolist()
        for name, label in zip(ids, batch.y.tolist(), strict=True):
            if name not in self._labels:
                self._labels[name] = label
                self.n_queries += 1
                self._n_relevant += label != 0
            elif self._labels[name] != label:
                return True
        return False

    @property
    def is_telling(self) -> bool:
        """Whether to say so before the stream has ended. Its rows may be sorted by label."""
        return self.n_queries >= _MANY or self._n_relevant >= _MANY_RELEVANT

    def message(self) -> str:
        if None in self._labels:
            return "Every row so far has the same label, so the ranker has learned nothing."
        return (
            f"None of the {self.n_queries:,} queries so far has two rows with different labels, "
            "so the ranker has learned nothing. Add the rows that were shown but not chosen, or "
            "some random items with the label 0."
        )
