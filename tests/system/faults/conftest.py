import pytest

from tests.support.traffic import create_agent


@pytest.fixture(params=["short", pytest.param("full", marks=pytest.mark.long)])
def is_full_size(request):
    """Return whether to run the fault at full size, which only `--long` does."""
    return request.param == "full"


@pytest.fixture
def agent(tmp_path, mosquitto, influxdb):
    """Return an agent that is not started yet."""
    return create_agent(tmp_path, mosquitto.url, influxdb.url)
