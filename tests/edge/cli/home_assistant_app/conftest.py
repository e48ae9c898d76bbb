import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from hazecast_edge.cli._home_assistant_app.discovery import AppEnvironment, SiteDiscovery
from tests.support.fake_core import FakeCore
from tests.support.supervisor import APP_TOKEN, INGRESS_ADDRESS, FakeSupervisor, write_options


@pytest.fixture
def core():
    with FakeCore() as server:
        yield server


@pytest.fixture
def supervisor(core):
    with FakeSupervisor(core) as server:
        server.broker = SimpleNamespace(port=1883)  # which no test in this process connects to
        yield server


@pytest.fixture
def start_discovery(supervisor, tmp_path):
    """Return a function that takes options, and creates a discovery as a start of the app does."""

    def create_discovery(**options):
        write_options(tmp_path, **options)
        return SiteDiscovery(AppEnvironment(supervisor.url, INGRESS_ADDRESS, "127.0.0.1:0", tmp_path, 60))

    with patch.dict(os.environ, SUPERVISOR_TOKEN=APP_TOKEN):
        yield create_discovery
