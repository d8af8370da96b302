import pytest

from tests.service.common import serving, start_model


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "live.olp"
    start_model().save(path)
    return path


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def client(folder, model_file):
    with serving(folder, model_file) as client:
        yield client
