import pytest

from hazecast_edge.storage.state import open_writer


@pytest.fixture
def state(tmp_path):
    with open_writer(tmp_path) as state:
        yield state
