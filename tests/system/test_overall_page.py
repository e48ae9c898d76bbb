"""The page of stations with several pollutants or none but gases, in real Chromium."""

import json
import math
import re
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from hazecast_edge.data.times import HOUR, format_time
from tests.support.agents import connect_mqtt
from tests.support.servers import Mosquitto
from tests.support.sites import Site, get_current_hour, simulate_series
from tests.system.test_page import assert_headline, browser, open_page  # noqa: F401


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory, last_hour = tmp_path_factory.mktemp("overall"), get_current_hour()
    pm25, plain = (values[-10:] for values in simulate_series(1, 2, last_hour).values())
    times = range(last_hour - (len(pm25) - 1) * HOUR, last_hour + 97 * HOUR, HOUR)
    daylight = [math.cos(2 * math.pi * (time / HOUR - 15) / 24) for time in times]
    gases = [{"o3": round(110 + 70 * value, 1), "no2": round(40 - 20 * value, 1)} for value in daylight]
    outlook = {
        "issued": format_time(times[0]),
        "time": [*map(format_time, times)],
        "wind_speed": [4 + 3 * math.sin(step / 12) for step in range(len(times))],
        "wind_direction": [3 * step % 360 for step in range(len(times))],
        "rain": [2.0 * (50 <= step < 58) for step in range(len(times))],
    }
    with Mosquitto(directory / "mosquitto") as broker, Site(directory, broker, 'timezone = "UTC"') as site:
        with connect_mqtt(broker.url) as client:
            for issued in (times[0], last_hour - 6 * HOUR):
                message = json.dumps(outlook | {"issued": format_time(issued)})
                client.publish("hazecast/outlook", message)
        station = [reading | {"pm25": value} for reading, value in zip(gases, pm25, strict=False)]
        site.publish_series({"station": station, "gases": gases[: len(pm25)], "plain": plain}, last_hour)
        yield site


@pytest.mark.parametrize(
    ("sensor", "covered", "tabs"),
    [
        ("station", "PM2.5, NO₂ and ozone", ["Overall index", "PM2.5", "NO₂", "Ozone"]),
        ("gases", "NO₂ and ozone", ["Overall index", "NO₂", "Ozone"]),
    ],
)
def test_overall_index_leads_and_each_pollutant_has_a_chart(browser, site, sensor, covered, tabs):  # noqa: F811
    with open_page(browser, site, sensor) as page:
        detail = site.get("api/sensor", name=sensor)
        assert_headline(page, detail["headline"])
        overall = detail["days"][2]["overall"]
        expect(page.locator(".day .category").nth(2)).to_have_text(f"{overall['index']}{overall['category']}")
        expect(page.locator("#outlook")).to_contain_text(f"The overall index covers {covered}.")
        expect(page.locator("#chart-tabs button")).to_have_text(tabs)
        expect(page.locator("#skill table")).to_be_visible()
        for tab in reversed(tabs):
            page.get_by_role("button", name=tab).click()
            expect(page.locator("#chart-title")).to_contain_text(f"{tab} by the hour")
        page.locator("#chart .u-over").hover()
        expect(page.locator("#chart-readout")).to_contain_text(
            re.compile(r"index \d+, .*, mainly .*% .* · wind ")
        )
        assert not re.search("null|NaN|undefined", page.locator("body").inner_text())


def test_sensor_with_pm25_alone_keeps_the_simple_page(browser, site):  # noqa: F811
    with open_page(browser, site, "plain") as page:
        expect(page.locator(".day").first).to_contain_text("PM2.5 in µg/m³")
        expect(page.locator(".legend .rain")).to_be_visible()
        expect(page.locator("#outlook")).to_have_text(site.get("api/sensor", name="plain")["explanation"])
        expect(page.locator("#chart-tabs button, .day.overall")).to_have_count(0)


def test_hourly_index_of_the_page_is_that_of_the_message_and_metrics_have_no_nan(site):
    detail = site.get("api/sensor", name="station")
    for column in ("index", "pollutant"):
        assert detail["hours"]["overall"][column][-96:] == detail["forecast"]["overall_hours"][column]
    with urlopen(f"{site.url}metrics", timeout=60) as response:
        metrics = response.read().decode()
    assert 'hazecast_day_overall_index{sensor="gases",day="tomorrow"}' in metrics
    assert " nan" not in metrics
