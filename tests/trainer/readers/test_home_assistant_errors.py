import pytest

from hazecast_edge.common.errors import UserError
from hazecast_trainer.readers.sources.home_assistant import read_home_assistant
from tests.support.http_fake import FakeHttpApi


def test_a_rejected_request_names_the_required_release(monkeypatch):
    monkeypatch.setenv("HAZECAST_HOME_ASSISTANT_TOKEN", "t0ken")
    with FakeHttpApi() as server:
        server.override_response = lambda _: (400, b"400: Bad Request")
        with pytest.raises(UserError, match=r"HTTP 400.*release 2025\.6 or later"):
            read_home_assistant(server.url, None)
