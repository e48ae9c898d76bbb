"""The page in real Chromium, and the API behind it, served by a real agent."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.net.http_server import MAX_CLIENTS
from hazecast_edge.quality.health import Health
from hazecast_edge.web.api import MAX_SENSORS_PER_RESPONSE
from tests.support.agents import connect_mqtt, receive_message, send_reading
from tests.support.browser import launch_chromium
from tests.support.servers import Mosquitto, find_program
from tests.support.sites import MARKUP, Site, get_current_hour, run_site_with_faults, simulate_series

PHONE_WIDTH, DESKTOP_WIDTH = 360, 1360
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    config = 'timezone = "America/Lima"\n[web]\nhosts = ["air.example.org"]'
    with (
        Mosquitto(directory / "mosquitto") as broker,
        run_site_with_faults(directory, broker, config, days=2) as site,
    ):
        yield site


@contextmanager
def open_page(browser, site, sensor=None):
    """Yield the page, and fail on any console message, script error or request to another origin."""
    page, errors = browser.new_page(timezone_id="Asia/Tokyo"), []
    page.on("console", lambda message: "status of 404" in message.text or errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: request.url.startswith(site.url) or errors.append(request.url))
    page.goto(site.url + (f"#{urlencode({'sensor': sensor})}" if sensor else ""))
    yield page
    page.close()
    assert errors == []


def assert_headline(page, headline):
    """Assert that `headline` is visible at both widths and colour schemes, with no horizontal overflow."""
    expect(page.locator("h1")).to_contain_text(headline)
    for width, scheme in ((PHONE_WIDTH, "dark"), (DESKTOP_WIDTH, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        expect(page.locator("h1")).to_be_in_viewport()


def refresh_page(page):
    page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


def send_request(site, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(site.url).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_an_empty_page_updates_at_the_first_reading_and_reports_a_lost_agent(browser, mosquitto, tmp_path):
    with Site(tmp_path, mosquitto) as site, open_page(browser, site) as page:
        assert_headline(page, "Waiting for the first reading")
        expect(page.locator("#answer")).to_contain_text(f"mosquitto_pub -h 127.0.0.1 -p {mosquitto.port} ")
        assert send_request(site, "/metrics")[0] == 200
        with connect_mqtt(mosquitto.url) as client:
            send_reading(client, "garden", None, pm25=12)
        assert_headline(page, "The air is moderate now")
        expect(page.locator("#chart canvas")).to_be_visible()
        expect(page.locator("#site")).to_be_hidden()
        page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError()); }")
        refresh_page(page)
        expect(page.locator("#notices")).to_contain_text("The agent does not answer")
        page.clock.set_system_time(time.time() + 2 * DAY)
        refresh_page(page)
        assert_headline(page, "this answer is out of date")
        expect(page.locator("#answer")).to_contain_text(re.compile("Last heard (47 hours|2 days) ago"))
        expect(page.locator("#answer .index")).to_have_text("–unknown")
        expect(page.locator(".day")).to_have_count(0)
        page.evaluate("() => { location.hash = 'sensor=other'; }")
        assert_headline(page, "the agent does not answer")


def test_a_healthy_sensor_shows_the_headline_chart_days_and_skill(browser, site):
    with open_page(browser, site, "market") as page:
        detail = site.get("api/sensor", name="market")
        assert_headline(page, detail["headline"])
        expect(page.locator("#answer .index")).to_have_text(f"{detail['answer']['index']}PM2.5 index now")
        expect(page.locator("#answer")).to_contain_text(f"index (NowCast): {detail['official']['index']}")
        expect(page.locator(".day").first).to_contain_text(
            re.compile("µg/m³Mean.*Likely.*Chance of a mean over 35")
        )
        expect(page.locator("#device")).to_contain_text(site.get("api/status")["weather"]["summary"][:21])
        expect(page.locator(".day h2").first).to_contain_text("Today")
        expect(page.locator(".day").nth(1)).to_contain_text(
            f"Peak at {detail['days'][1]['peak_time'][11:16]}"
        )
        expect(page.locator("#skill")).to_contain_text(f"1–6 h{detail['skill']['bands'][0]['mae']:.1f}"[:-1])
        expect(page.locator("#device")).to_contain_text("The starter")
        page.wait_for_function("() => chart.firstChild.clientWidth === chart.clientWidth")
        plot = page.locator(".u-over")
        plot.hover(position={"x": plot.bounding_box()["width"] - 1, "y": 50})
        expect(page.locator("#chart-readout")).to_contain_text(f"{detail['hours']['time'][-1][11:16]}: about")


def test_broken_and_silent_sensors_show_a_reason_and_no_forecast(browser, site):
    with open_page(browser, site, "depot") as page:
        assert_headline(page, "PM2.5 is at least 1000 µg/m³, or the sensor is broken")
        expect(page.locator("#answer")).to_contain_text(Health.SATURATED.reason)
        expect(page.locator("#sensor-count")).to_contain_text("5 sensors, 2 not working")
        page.get_by_role("link", name="shed").click()
        assert_headline(page, "has gone quiet")
        expect(page.locator(".day")).to_have_count(0)


def test_the_address_decides_the_view(browser, site):
    with open_page(browser, site) as page:
        default_sensor = site.get("api/sensors")["default_sensor"]
        page.evaluate("() => { location.hash = 'sensor=Market'; }")
        assert_headline(page, "No such sensor")
        expect(page.locator("#hours")).to_be_hidden()
        page.locator("#answer").get_by_role("link", name="market").click()
        expect(page.locator(".sensor-name")).to_have_text("market")
        page.go_back()
        page.go_back()
        expect(page.locator(".sensor-name")).to_have_text(default_sensor)


def test_the_sensor_list_keeps_the_focus_and_is_near_the_top_on_a_phone(browser, site):
    with open_page(browser, site, "market") as page:
        page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
        expect(page.locator("#sensor-count")).to_be_in_viewport()
        page.get_by_role("link", name="shed").press("Enter")
        expect(page.locator("h1")).to_contain_text("has gone quiet")
        expect(page.get_by_role("link", name="shed")).to_be_focused()


def test_badges_have_enough_contrast_and_a_peak_that_is_no_hour_has_no_time(browser, site):
    def compute_luminance(colour):
        channels = [int(value) / 255 for value in re.findall(r"\d+", colour)]
        linear = [
            value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels
        ]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    colours = [category.colour for standard in STANDARDS.values() for category in standard.categories]
    create_badges = """async (colours) => {
        const { createIndexBadge } = await import("./dom.js");
        const badges = colours.map((colour) =>
            createIndexBadge({ categories: [{ colour, top_index: null }] }, 1));
        return badges.map(({ style }) => [style.backgroundColor, style.color]);
    }"""
    detail = site.get("api/sensor", name="market")
    detail["days"][1]["peak"] = detail["days"][1]["mean"]
    with open_page(browser, site, "market") as page:
        for pair in page.evaluate(create_badges, colours):
            darker, lighter = sorted(map(compute_luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5
        page.route("**/api/sensor?*", lambda route: route.fulfill(json=detail))
        refresh_page(page)
        expect(page.locator(".day").nth(1)).to_contain_text("No clear peak")


def test_markup_in_a_name_stays_text(browser, site):
    with open_page(browser, site, "no such sensor") as page:
        page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
        page.locator("#sensor-select").select_option("market")
        expect(page.locator(".sensor-name")).to_have_text("market")
        page.locator("#sensor-select").select_option(MARKUP)
        expect(page.locator(".sensor-name")).to_have_text(MARKUP)
        assert_headline(page, site.get("api/sensor", name=MARKUP)["headline"])
        assert (page.title(), page.locator("img").count()) == (f"{MARKUP} · Hazecast", 1)


def test_a_large_site_is_searchable_and_stale_forecasts_are_labelled(browser, mosquitto, tmp_path):
    last_hour, sensor_count = get_current_hour() - DAY, MAX_SENSORS_PER_RESPONSE + 20
    with Site(tmp_path, mosquitto) as site:
        site.publish_series({f"s{number:03}": [10, 11] for number in range(sensor_count)}, last_hour)
        assert len(site.get("api/sensors", start=MAX_SENSORS_PER_RESPONSE)["sensors"]) == 20
        assert b"hazecast_pm25_index{" not in send_request(site, "/metrics")[1]
        with open_page(browser, site) as page:
            assert_headline(page, "there is no recent reading")
            expect(page.locator("#sensors a")).to_have_count(MAX_SENSORS_PER_RESPONSE)
            page.locator("#filter").fill(f"S{sensor_count - 1}")
            page.get_by_role("link", name=f"s{sensor_count - 1}").click()
            expect(page.locator(".sensor-name")).to_have_text(f"s{sensor_count - 1}")
            with connect_mqtt(mosquitto.url) as client:
                send_reading(client, f"s{sensor_count - 2}", None, pm25=30)
            page.locator("#filter").fill("")
            page.locator("#order").select_option("air")
            expect(page.locator("#sensors a .name").first).to_have_text(f"s{sensor_count - 2}")


def test_the_api_matches_mqtt_and_includes_other_pollutants(mosquitto, tmp_path):
    last_hour = get_current_hour() - HOUR
    hours = [{"pm25": pm25, "o3": 160} for pm25 in simulate_series(1, 1, last_hour)["market"][-8:]]
    with Site(tmp_path, mosquitto) as site, connect_mqtt(mosquitto.url) as client:
        client.subscribe("hazecast/forecasts/roof")
        site.publish_series({"roof": hours}, last_hour)
        detail = site.get("api/sensor", name="roof")
        assert (
            receive_message(client, lambda message: message["origin"] == detail["forecast"]["origin"])
            == detail["forecast"]
        )
        assert detail["forecast"]["overall"]["indices"]["o3"] == 136
        client.subscribe("hazecast/answers/roof")
        assert receive_message(client, lambda message: message.get("status") == "poor") == detail["answer"]
        assert detail["headline"].endswith("going by ozone.")
        assert detail["hours"]["index"][-96:] == detail["forecast"]["index"]
        assert detail["hours"]["observed"][-104:-96] == [hour["pm25"] for hour in hours]
        assert site.get("healthz") == {"status": "ok", "alarms": {}}
        mosquitto.stop()
        site.wait_until(lambda: send_request(site, "/healthz")[0] == 503, "the lost broker to show")
        client.flush = lambda: None


def test_promtool_accepts_the_metrics(site):
    status, metrics = send_request(site, "/metrics")
    result = subprocess.run(
        [find_program("promtool", "prometheus"), "check", "metrics"],
        input=metrics,
        capture_output=True,
        check=False,
    )
    assert (status, result.returncode, result.stderr) == (200, 0, b"")
    assert b'hazecast_sensor_broken{sensor="depot"} 1\n' in metrics
    assert b"hazecast_pm25_index{sensor=%s} " % json.dumps(MARKUP).encode() in metrics


@pytest.mark.parametrize(
    ("method", "path", "host", "status"),
    [
        ("GET", "/api/status", "localhost:8096", 200),
        ("GET", "/api/status", "raspberrypi.local", 200),
        ("GET", "/api/status", "[::1]:8096", 200),
        ("GET", "/api/status", "Air.Example.org", 200),
        ("GET", "/api/status", "other.example.org", 403),
        ("GET", "/", "localhost.example.org", 403),
        ("HEAD", "/", "127.0.0.1", 200),
        ("POST", "/api/status", "localhost", 405),
        ("GET", "/../api.py", "localhost", 404),
        ("GET", "/api/sensor?name=nobody", "localhost", 404),
        ("GET", "/api/sensors?start=-1", "localhost", 400),
    ],
)
def test_the_server_is_read_only_and_validates_the_host_header(site, method, path, host, status):
    assert send_request(site, path, method, Host=host)[0] == status


def test_slow_and_concurrent_clients_block_neither_ingestion_nor_each_other(site):
    address = urlsplit(site.url)
    with ExitStack() as stack, ThreadPoolExecutor(40) as pool, connect_mqtt(site.broker.url) as client:
        for _ in range(3 * MAX_CLIENTS):
            stack.enter_context(socket.create_connection((address.hostname, address.port))).sendall(
                b"GET /api"
            )
        status_codes = pool.map(lambda _: send_request(site, "/api/sensors")[0], range(120))
        client.subscribe("hazecast/forecasts/new-sensor")
        send_reading(client, "new-sensor", None, pm25=7)
        assert receive_message(client)["now"]["pm25"] == 7
        assert set(status_codes) == {200}
