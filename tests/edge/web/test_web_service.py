import logging
import socket
from datetime import UTC
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config import web
from hazecast_edge.config.loader import load_config
from hazecast_edge.storage.state import open_writer
from hazecast_edge.web.web_service import WebService


@pytest.mark.parametrize(
    ("listen", "address"),
    [
        (None, ("127.0.0.1", 8096)),
        ("OFF", None),
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("127.0.0.1", 9000)),
        ("0.0.0.0:80", ("0.0.0.0", 80)),
        ("http://localhost:9000/", ("localhost", 9000)),
        ("[::1]:9000", ("::1", 9000)),
    ],
)
def test_listen_address_is_loopback_unless_a_host_is_given(listen, address):
    assert load_config(web__listen=listen).web.parse_address() == address


@pytest.mark.parametrize("listen", ["0.0.0.0", "localhost:http", "localhost:70000", "on"])
def test_invalid_listen_address_is_rejected(listen):
    with pytest.raises(UserError, match="should be HOST:PORT"):
        load_config(web__listen=listen)


def test_busy_port_is_fatal_only_if_configured(tmp_path, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener, open_writer(tmp_path) as state:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setattr(web, "DEFAULT_LISTEN", address)
        with caplog.at_level(logging.WARNING):
            WebService(SimpleNamespace(config=load_config(), zone=UTC, monitor=None), state.values).stop()
        assert f"Cannot serve the page on {address}" in caplog.text
        with pytest.raises(UserError, match="--http"):
            WebService(
                SimpleNamespace(config=load_config(web__listen=address), zone=UTC, monitor=None), state.values
            )


def test_only_the_proxy_may_connect_and_under_any_host_name(tmp_path):
    def fetch_page(proxy):
        config = load_config(web__listen="127.0.0.1:0", web__proxy=proxy)
        with open_writer(tmp_path) as state:
            service = WebService(SimpleNamespace(config=config, zone=UTC, monitor=None), state.values)
            try:
                with urlopen(Request(state.values.page_url, headers={"Host": "home.example.org"})) as reply:
                    return reply.read()
            finally:
                service.stop()

    assert b"<title>Hazecast" in fetch_page("127.0.0.1")
    with pytest.raises(OSError, match=r"closed connection|reset by peer|Broken pipe"):
        fetch_page("127.0.0.2")
    with pytest.raises(OSError, match="403"):
        fetch_page(None)
    with pytest.raises(UserError, match="should be an IPv4 address"):
        fetch_page("proxy.lan")
