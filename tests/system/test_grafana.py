"""The dashboard's queries against a real InfluxDB. Grafana is not run, so the tests expand its variables."""

import json
import re

import pytest

from hazecast_edge.data.times import DAY, HOUR
from tests.support.servers import ROOT, InfluxDB, Mosquitto
from tests.support.sites import Site, get_current_hour, simulate_series

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/hazecast.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["query"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
} | {
    variable["name"]: variable["query"]
    for variable in DASHBOARD["templating"]["list"]
    if variable["type"] == "query"
}
SENSOR = "Anna's roof, (a/b)"


def expand_variables(query, site=""):
    start, end = (DASHBOARD["time"][bound].replace("now", "now()") for bound in ("from", "to"))
    for name, value in {"sensor": SENSOR, "site": site}.items():
        query = query.replace(f"${{{name}:regex}}", re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value))
    return query.replace("$lead", "24").replace("$timeFilter", f"time >= {start} AND time <= {end}")


@pytest.fixture(scope="module")
def populated_influx(tmp_path_factory):
    """Two sites that share a bucket and a sensor's name."""
    directory, last_hour = tmp_path_factory.mktemp("grafana"), get_current_hour() - HOUR
    market, school = simulate_series(2, 2, last_hour).values()
    market = [{"pm25": value, "no2": 20 + hour % 7} for hour, value in enumerate(market)]
    with Mosquitto(directory / "mosquitto") as broker, InfluxDB(directory / "influxdb") as influx:
        for prefix, series in (
            ("north", {SENSOR: [300, 310]}),
            ("hazecast", {SENSOR: market, "school": school}),
        ):
            options = ["--influx", influx.url, "--bucket", "air", "--prefix", prefix]
            with Site(directory / prefix, broker, "[answers]\nclean = 40", *options) as site:
                site.publish_series(series, last_hour, prefix)
                site.wait_for_status(outbox_pending=0)
                newest = site.get("api/sensor", name=SENSOR)["forecast"]
        yield influx, newest, last_hour


@pytest.mark.parametrize("name", QUERIES)
def test_every_query_returns_rows(populated_influx, name):
    rows = populated_influx[0].query(expand_variables(QUERIES[name]))
    assert rows
    assert None not in rows[-1].values()


def test_the_latest_curve_is_the_newest_forecast_and_lies_in_the_range(populated_influx):
    influx, newest, origin = populated_influx
    rows = influx.query(expand_variables(QUERIES["Observed, and the latest forecast B"]))
    assert [row["time"] for row in rows] == list(range(origin + HOUR, origin + 4 * DAY + 1, HOUR))
    for output in ("p10", "p50", "p90"):
        assert [row[output] for row in rows] == pytest.approx(newest[output], abs=0.051)
    assert DASHBOARD["time"]["to"] == "now+4d"


def test_the_stat_panels_match_the_api_and_show_one_site(populated_influx):
    influx, newest, _ = populated_influx

    def query_panel(title, site=""):
        return [row["value"] for row in influx.query(expand_variables(QUERIES[f"{title} A"], site))]

    assert query_panel("PM2.5 index") == [newest["now"]["index"]]
    assert query_panel("Category") == [newest["now"]["category"]]
    assert query_panel("Tomorrow's peak") == [newest["tomorrow"]["peak"]]
    overall = newest["tomorrow"]["overall"]
    assert query_panel("Overall index tomorrow") == [overall["index"]]
    assert query_panel("Dominant pollutant tomorrow") == [overall["pollutant"]]
    assert query_panel("Pollutants covered") == ["pm25+no2"]
    rows = influx.query(expand_variables(QUERIES["The overall index by the hour B"]))
    assert [row["forecast"] for row in rows] == newest["overall_hours"]["index"]
    assert query_panel("Category", "north") == ["Hazardous"]
    assert not any(query_panel("Next clean window", "north"))
