import msgspec
import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.quality.health import Health
from hazecast_edge.storage import rescreening
from hazecast_edge.storage.state import open_writer
from tests.support.forecasts import ORIGIN
from tests.support.page_site import PageSite

ROOF = {"latitude": 48.20849, "longitude": 16.37208}


@pytest.fixture
def site(tmp_path, monkeypatch):
    with open_writer(tmp_path) as state:
        yield PageSite(state, monkeypatch, sensors={"roof": ROOF, "planned": {"latitude": 0, "longitude": 0}})


def get_properties(site, sensor="roof"):
    features = site.get_json("/api/map")["features"]
    return next(item["properties"] for item in features if item["properties"]["sensor"] == sensor)


def test_map_is_geojson_with_a_feature_for_each_located_sensor(site):
    site.add_sensors({"roof": 20, "unlocated": 20})
    collection = site.get_json("/api/map")
    assert site.get("/api/map").content_type == "application/geo+json"
    assert collection["type"] == "FeatureCollection"
    assert [
        (item["type"], item["properties"]["sensor"], item["geometry"]) for item in collection["features"]
    ] == [
        ("Feature", "planned", {"type": "Point", "coordinates": [0, 0]}),
        ("Feature", "roof", {"type": "Point", "coordinates": [16.37208, 48.20849]}),
    ]
    planned = get_properties(site, "planned")
    assert (planned["status"], planned["index"], planned["forecast"]) == ("unknown", None, None)


def test_map_matches_the_sensor_detail_hour_by_hour(site):
    site.add_sensors({"roof": [10 + lead / 4 for lead in range(96)]})
    detail, roof = site.get_json("/api/sensor?name=roof"), get_properties(site)
    times = site.get_json("/api/map")["times"]
    expected = dict(zip(detail["hours"]["time"], detail["hours"]["index"], strict=True))
    assert (roof["index"], roof["category"]) == (detail["answer"]["index"], "Moderate")
    assert times[0] == format_time(ORIGIN + 2 * HOUR)
    assert roof["forecast"]["index"] == [expected.get(time) for time in times]
    assert len(set(roof["forecast"]["index"])) > 20


@pytest.mark.parametrize("cause", ["silent", "stuck", "unconfirmed"])
def test_unknown_air_has_no_index_now_or_later(site, cause):
    site.add_sensors({"roof": 3}, Health.STUCK if cause == "stuck" else Health.OK)
    site.clock.advance(2 * HOUR if cause == "silent" else 60)
    if cause == "unconfirmed":
        site.add_reading("roof", pm25=400)
    roof = get_properties(site)
    assert (roof["status"], roof["index"], roof["forecast"]) == ("unknown", None, None)
    assert roof["unconfirmed"] == (cause == "unconfirmed")


def test_confirmed_rise_raises_a_clean_forecast(site):
    site.add_sensors({"roof": 3})
    for _ in range(8):
        site.clock.advance(300)
        site.add_reading("roof", pm25=200)
    assert min(get_properties(site)["forecast"]["index"][:3]) > 100


def test_expired_forecast_is_omitted(site):
    site.add_sensors({"roof": 3})
    site.clock.advance(3 * HOUR)
    site.add_reading("roof", pm25=3)
    assert (get_properties(site)["status"], get_properties(site)["forecast"]) == ("good", None)


@pytest.mark.parametrize(("pm25", "dominant"), [(3, "no2"), (300, "pm25")])
def test_high_pollutant_without_a_forecast_withholds_the_forecast(site, pm25, dominant):
    site.add_sensors({"roof": pm25})
    for _ in range(12):
        site.clock.advance(300)
        site.add_reading("roof", pm25=pm25, no2=500)
    roof = get_properties(site)
    assert (roof["status"], roof["pollutant"], roof["forecast"]) == ("poor", dominant, None)


def test_moving_a_sensor_does_not_rescreen_its_history(site, monkeypatch):
    def apply_settings(**settings):
        config = msgspec.convert({"sensors": {"roof": settings}}, Config)
        rescreening.rescreen_if_reconfigured(site.state, config)

    apply_settings(**ROOF)
    calls = []
    monkeypatch.setattr(rescreening, "rescreen_hours", lambda *arguments: calls.append(arguments))
    apply_settings(latitude=1, longitude=2)
    apply_settings()
    assert not calls
    apply_settings(indoor=True)
    assert len(calls) == 1
