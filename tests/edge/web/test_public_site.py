"""`[web] public`, CORS and the tile server's Content Security Policy."""

import json
from urllib.request import Request, urlopen

import msgspec
import pytest

from hazecast_edge.alerts.alert_state import AirEpisode, Alert, AlertState
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.storage.state import open_writer
from hazecast_edge.web.page_server import PageServer
from hazecast_edge.web.routes import API_ROUTES
from tests.support.page_site import PageSite

SENSORS = {
    "roof": {"latitude": 48.20849, "longitude": 16.37208},
    "bedroom": {"indoor": True, "latitude": 41.11111, "longitude": 11.22222, "devices": ["esp-0042"]},
}
PRIVATE_TEXTS = {
    *("bedroom", "esp-0042", "indoors", "41.11", "48.20849", "16.37208"),
    *("gateway-7", "broker.internal", "town/north", "abcdef12", "refused-payload", "disk is full"),
    *("lost its broker", "outbox_pending", "readings_accepted", "hazecast_info"),
}
QUERIES = ("", "name=roof", "name=silent", "name=bedroom", "name=bedrom", "name=esp", "find=bed", "order=air")


@pytest.fixture
def create_site(tmp_path, monkeypatch):
    with open_writer(tmp_path) as state:
        yield lambda **settings: PageSite(state, monkeypatch, **settings)


def create_episode(group, sensor):
    fields = {"kind": "air", "state": "raised", "hour": "", "title": group, "message": f"Poor at {sensor}."}
    return AirEpisode(Alert(**fields, group=group, sensors=[sensor]), {})


def create_private_state(create_site, is_public):
    site = create_site(
        prefix="town/north",
        broker={"url": "mqtt://broker.internal"},
        sensors=SENSORS,
        web={"public": is_public},
    )
    site.add_sensors({"roof": 60, "bedroom": 90, "esp-0042": 5})
    state, values = site.state, site.state.values
    state.sensors.set_last_seen([(1, state.sensors.register_name("silent"))])
    values.device_name, values.model_sha256 = "gateway-7", "abcdef12"
    values.set_alarm("broker mqtt://broker.internal", "Lost broker.internal.")
    values.set_alarm("influx", "The disk is full.")
    episodes = {"": create_episode("", "roof"), "indoors": create_episode("indoors", "bedroom")}
    values.alert_state = msgspec.to_builtins(AlertState(air=episodes))
    state.rejects.add_reject(1, "town/north/readings/bedroom", "refused-payload", b"refused-payload")
    state.commit()
    return site


@pytest.mark.parametrize(("is_public", "expected_texts"), [(False, PRIVATE_TEXTS), (True, set())])
def test_private_data_appears_on_no_route_of_a_public_site(create_site, is_public, expected_texts):
    site = create_private_state(create_site, is_public)
    bodies = b"".join(site.get(f"{path}?{query}").body for path in API_ROUTES for query in QUERIES).decode()
    assert {text for text in PRIVATE_TEXTS if text in bodies} == expected_texts


def test_public_site_serves_outdoor_sensors_with_rounded_coordinates(create_site):
    site = create_private_state(create_site, True)
    assert [item["geometry"]["coordinates"] for item in site.get_json("/api/map")["features"]] == [
        [16.37, 48.21]
    ]
    assert site.get_json("/api/sensors")["total"] == 2
    assert [alert["sensors"] for alert in site.get_json("/api/status")["alerts"]] == [["roof"]]
    assert b'hazecast_pm25_ugm3{sensor="roof"} ' in site.get("/metrics").body
    assert site.get("/api/sensor?name=bedroom") == site.get("/api/sensor?name=kitchen")
    health = site.get("/healthz")
    assert (health.status, json.loads(health.body)) == (503, {"status": "failing", "alarms": {}})


def test_public_error_omits_the_state_directory(create_site, tmp_path):
    site = create_site(web={"public": True})
    site.live_state.config.state = tmp_path / "missing"
    assert site.get_json("/api/status") == {"error": "The data is unavailable."}


def fetch_headers(site, origin):
    server = PageServer(("127.0.0.1", 0), site.live_state)
    server.start()
    try:
        with urlopen(Request(f"{server.url}api/map", headers={"Origin": origin}), timeout=30) as response:
            return response.headers
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, None),
        ({"public": True}, None),
        ({"cors_origins": ["https://city.example.org:8443", "http://city.example.org"]}, None),
        ({"cors_origins": ["https://City.example.org:443/"]}, "https://city.example.org"),
        ({"cors_origins": ["*"], "public": True}, "*"),
    ],
)
def test_cors_allows_only_the_configured_origins(create_site, settings, expected):
    headers = fetch_headers(create_site(web=settings), "https://city.example.org")
    assert headers["Access-Control-Allow-Origin"] == expected
    assert "img-src" not in headers["Content-Security-Policy"]


def test_policy_allows_images_from_only_the_tile_server(create_site):
    site = create_site(web={"tiles": "https://tiles.example.org:8443/a;b/{z}/{x}/{-y}{r}.png?key=1"})
    assert fetch_headers(site, "")["Content-Security-Policy"] == (
        "default-src 'self'; base-uri 'none'; form-action 'none'; "
        "img-src 'self' data: https://tiles.example.org:8443"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"web__cors_origins": ["*"]}, "Set `public = true`"),
        ({"web__cors_origins": ["example.org"]}, "a scheme and a host"),
        ({"web__cors_origins": ["https://example.org/map"]}, "no path"),
        ({"web__tiles": "https://{s}.example.org/{z}/{x}/{y}.png"}, "one fixed host"),
        ({"web__tiles": "https://example.org; script-src */{z}/{x}/{y}.png"}, "one fixed host"),
        ({"web__tiles": "https://example.org/tiles"}, "placeholders"),
        ({"web__tiles": "https://example.org/{z}/{x}/{y}.png?key={apikey}"}, "placeholders"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        load_config(**settings)
