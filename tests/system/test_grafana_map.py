"""The map dashboard's queries against a real InfluxDB. Grafana is not run, so the test joins their rows."""

import json

import pytest

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.data.times import HOUR
from tests.support.servers import ROOT, InfluxDB, Mosquitto
from tests.support.sites import Site, get_current_hour

PANELS = json.loads((ROOT / "deploy/grafana/dashboards/hazecast-map.json").read_text())["panels"]
SENSOR = "Anna's roof, (a=b)"


@pytest.fixture(scope="module")
def influx(tmp_path_factory):
    """Two sites that share a bucket and a sensor's name. Each also has a sensor that never reports."""
    directory, last_hour = tmp_path_factory.mktemp("grafana-map"), get_current_hour() - HOUR
    with Mosquitto(directory / "mosquitto") as broker, InfluxDB(directory / "influxdb") as influx:
        for prefix, latitude, pm25 in (("city/north", 48.5, 300), ("hazecast", -33, 3)):
            config = "".join(
                f'[sensors."{name}"]\nlatitude = {latitude}\nlongitude = 16\n' for name in (SENSOR, "silent")
            )
            options = ["--influx", influx.url, "--bucket", "air", "--prefix", prefix]
            with Site(directory / prefix, broker, config, *options) as site:
                site.publish_series({SENSOR: [pm25, pm25 + 1]}, last_hour, prefix)
                site.wait_for_status(outbox_pending=0, alarms={})
        yield influx


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_queries_give_every_site_coordinates_and_only_reporting_sensors_a_category(influx, panel):
    rows = {}
    for target in panel["targets"]:
        for row in influx.query(target["query"]):
            rows.setdefault((row["site"], row["sensor"]), {}).update(row)
    (layer,) = panel["options"]["layers"]
    fields = (layer["location"]["latitude"], layer["location"]["longitude"])
    colour_field = layer["config"]["style"]["color"]["field"]
    assert {key: (*map(row.get, fields), bool(row.get(colour_field))) for key, row in rows.items()} == {
        ("city/north", SENSOR): (48.5, 16, True),
        ("city/north", "silent"): (48.5, 16, False),
        ("", SENSOR): (-33, 16, True),
        ("", "silent"): (-33, 16, False),
    }
    assert rows["city/north", SENSOR]["Index"] > rows["", SENSOR]["Index"]


def test_every_category_has_a_colour():
    names = {category.name for standard in STANDARDS.values() for category in standard.categories}
    for panel in PANELS:
        assert panel["fieldConfig"]["defaults"]["mappings"][0]["options"].keys() == names
