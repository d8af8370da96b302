"""The quick look at a block's quotes agrees with the patterns."""

import numpy as np

from olp._readers import dialect


def test_records_end_where_the_patterns_say(monkeypatch):
    rng, style = np.random.default_rng(0), dialect.Quoting("double", ",", 3)
    texts = ["".join(rng.choice(list('""",,\né '), rng.integers(12))) + "\n" for _ in range(5000)]
    assert sum('"' in text and dialect._is_tidy(text, ",") for text in texts) > 300
    ends = [style.end_of_records(text) for text in texts]
    monkeypatch.setattr(dialect, "_is_tidy", lambda *_: False)
    assert ends == [style.end_of_records(text) for text in texts]
