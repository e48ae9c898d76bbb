import pytest


@pytest.fixture(autouse=True)
def _isolate_cache_directory(tmp_path, monkeypatch):
    """Keep each test's search journals apart from the user's and from other tests'."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
