import pytest

from olp._readers import base
from tests.tables.readers.helpers import shrink


@pytest.fixture
def small_blocks(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(base.Reader, "n_head_rows", 60)
