"""The map in real Chromium, served by the real page server from a prepared state."""

import re
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from hazecast_edge.data.times import DAY
from hazecast_edge.storage.state import open_writer
from hazecast_edge.web import page_server
from tests.support.browser import launch_chromium
from tests.support.page_site import PageSite
from tests.support.sites import MARKUP

GREY, GREEN = "rgb(154, 163, 173)", "rgb(0, 228, 0)"
TILE_ORIGIN = "http://127.0.0.1:1"  # never contacted: the browser's requests to it are intercepted
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_map(browser, tmp_path, monkeypatch):
    """Return a function that opens a site's page. A console message or a request to another origin fails."""
    monkeypatch.setattr(page_server, "TIME_SHARE", 1)
    with ExitStack() as stack:

        def open_site(sensors, medians, **web_settings):
            site = PageSite(
                stack.enter_context(open_writer(tmp_path)), monkeypatch, sensors=sensors, web=web_settings
            )
            site.add_sensors(medians)
            server = page_server.PageServer(("127.0.0.1", 0), site.live_state)
            server.start()
            stack.callback(server.stop)
            return stack.enter_context(open_page(browser, server.url, "tiles" in web_settings))

        yield open_site


@contextmanager
def open_page(browser, url, has_tiles):
    page, errors, origins = browser.new_page(), [], (url, TILE_ORIGIN) if has_tiles else url
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: request.url.startswith(origins) or errors.append(request.url))
    tile = '<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256"/>'
    page.route(f"{TILE_ORIGIN}/**", lambda route: route.fulfill(body=tile, content_type="image/svg+xml"))
    page.goto(url)
    expect(page.locator("h1")).to_be_visible()
    yield page
    page.close()
    assert errors == []


def locate_sensor(east=0.0, north=0.0, **settings):
    return {"latitude": 48.2 + north, "longitude": 16.4 + east, **settings}


def find_pin(page, name):
    return page.locator(".pin").get_by_label(name)


def create_city(sensor_count):
    """Return the settings and the PM2.5 forecasts of randomly placed sensors, with a plume in the east."""
    offsets = np.random.default_rng(0).normal(0, (0.08, 0.03), (sensor_count, 2)).tolist()
    sensors = {f"station-{number}": locate_sensor(*offset) for number, offset in enumerate(offsets)}
    return sensors, {name: 10 * np.exp(8 * east) for name, (east, _) in zip(sensors, offsets, strict=True)}


def test_site_without_coordinates_loads_no_map_library(open_map):
    page = open_map({}, {"roof": 5})
    list_resources = "() => performance.getEntriesByType('resource').map(({ name }) => name).join()"
    page.wait_for_function(f"() => ({list_resources})().includes('api/map')")
    expect(page.locator("#map")).to_be_hidden()
    assert "leaflet" not in page.evaluate(list_resources)


@pytest.mark.parametrize("sensor_count", [1, 12, pytest.param(2000, marks=pytest.mark.long)])
def test_every_sensor_has_a_pin_on_a_desktop_and_the_map_fits_a_phone(open_map, sensor_count):
    page = open_map(*create_city(sensor_count))
    expect(page.locator(".leaflet-control-scale")).to_contain_text(re.compile(r"\d k?m"))
    labels = page.locator(".pin > *").evaluate_all("controls => controls.map(({ ariaLabel }) => ariaLabel)")
    assert sum(int(label.split()[0]) if label[0].isdigit() else 1 for label in labels) == sensor_count
    assert len(labels) < 200
    expect(page.locator("#map")).to_contain_text(re.compile(r"48\.\d+°N"))
    page.set_viewport_size({"width": 360, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_keyboard_moves_the_slider_and_opens_sensors_and_expired_pins_turn_grey(open_map):
    sensors = {"roof": locate_sensor(), MARKUP: locate_sensor(0.05), "planned": locate_sensor(0.1)}
    sensors |= {"reference": locate_sensor(0.15), "trial": locate_sensor(0.15)}
    page = open_map(sensors, {"roof": [3, 3, 3, 100], MARKUP: 3, "reference": 3, "trial": 20})
    expect(find_pin(page, "roof: 17, Good").locator(".index")).to_have_css("background-color", GREEN)
    expect(find_pin(page, "planned: unknown").locator(".index")).to_have_css("background-color", GREY)
    page.get_by_role("slider").press("PageUp")
    expect(find_pin(page, "roof: 182, Unhealthy")).to_be_visible()
    expect(page.locator(".map-time")).to_contain_text(re.compile(r"Forecast for \d\d:00 on Sat 14 Mar"))
    page.get_by_role("slider").press("Home")
    find_pin(page, MARKUP).press("Enter")
    expect(page.locator(".sensor-name")).to_have_text(MARKUP)
    expect(find_pin(page, MARKUP)).to_be_focused()
    assert page.locator("img").count() == 1
    find_pin(page, "2 sensors, 0 unknown. The worst is trial").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".sensor-name")).to_have_text("reference")
    page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError()); }")
    page.clock.set_system_time(time.time() + DAY)
    page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    expect(find_pin(page, "roof: unknown").locator(".index")).to_have_css("background-color", GREY)
    page.get_by_role("slider").press("PageUp")
    expect(find_pin(page, "roof: unknown")).to_be_visible()


def test_public_page_shows_tiles_with_a_text_attribution_and_no_private_data(open_map):
    sensors = {"roof": locate_sensor(), "bedroom": locate_sensor(0.1, indoor=True)}
    tiles = f"{TILE_ORIGIN}/{{z}}/{{x}}/{{y}}.png"
    page = open_map(sensors, {"roof": 3, "bedroom": 3}, public=True, tiles=tiles, tiles_attribution=MARKUP)
    expect(page.locator(".leaflet-tile-loaded").first).to_be_attached()
    expect(page.locator(".attribution")).to_have_text(MARKUP)
    expect(page.locator("#device")).to_contain_text("Health")
    assert not re.search("bedroom|InfluxDB|undefined", page.content())
