import pytest

from tests.support.outlook_host import OutlookHost


@pytest.fixture
def server(weather_server):
    """Return the provider that `host` polls. A module overrides this to test another."""
    return weather_server


@pytest.fixture
def host(state, server):
    return OutlookHost(state, server)
