import pytest

from olp._readers import base, columnar, text


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_PIECE", 64)
    monkeypatch.setattr(text, "_MAX_LINES", 40)
    monkeypatch.setattr(base.Reader, "n_head_rows", 60)
    monkeypatch.setattr(columnar, "_chunk_rows", lambda _: 40)
