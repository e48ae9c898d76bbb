import os
from pathlib import Path

import pytest
from hypothesis import settings

import hazecast_edge  # noqa: F401  (disables telemetry before any test imports ONNX Runtime)

pytest_plugins = ["tests.support.servers", "tests.support.releases", "tests.support.open_meteo"]

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that are too slow for CI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of the public data sets (`bench/`, `exports/`), which the repository lacks."""
    if not (directory := os.environ.get("HAZECAST_DATA")):
        pytest.skip("set HAZECAST_DATA to the directory of the public data sets")
    return Path(directory)
