"""A real Home Assistant, fed by a real agent."""

import json
import re
import shutil
import time
from datetime import datetime
from urllib.request import Request, urlopen

import pytest

from hazecast_edge.data.times import DAY, HOUR, MINUTE, format_time
from tests.support.agents import connect_mqtt, send_reading
from tests.support.browser import launch_chromium
from tests.support.home_assistant import home_assistant  # noqa: F401
from tests.support.servers import ROOT, wait_until
from tests.support.sites import MARKUP, Site, get_current_hour, simulate_series

pytestmark = pytest.mark.long


def evaluate_card_series(states):
    """Return the points that each script of the chart card computes from the entity `states`."""
    card = (ROOT / "deploy/home-assistant/card.yaml").read_text()
    assert set(re.findall(r"entity: (\S+)", card)) <= set(states)
    scripts = re.findall(r"entity: (\S+)\n(?:    [nc].*\n)*    data_generator: \|\n((?:      .*\n)+)", card)
    with launch_chromium() as browser:
        page = browser.new_page()
        return [page.evaluate(f"entity => {{{script}}}", states[entity]) for entity, script in scripts]


def test_entities_show_the_forecast_until_it_expires_or_the_agent_dies(home_assistant, tmp_path):  # noqa: F811
    def get_entities():
        return {
            name.partition("hazecast_garden_")[2]: entity
            for name, entity in home_assistant.get_states().items()
            if "hazecast_garden_" in name
        }

    def wait_for_state(name, state):
        wait_until(lambda: get_entities().get(name, {}).get("state") == state, f"{name} to be {state}")

    last_hour = get_current_hour() - HOUR
    garden, markup_values = simulate_series(2, 2, last_hour).values()
    with Site(tmp_path, home_assistant.broker, "[answers]\nclean = 40") as site:
        site.publish_series({"garden": garden, MARKUP: markup_values}, last_hour)
        forecast = site.get("api/sensor", name="garden")["forecast"]
        wait_until(
            lambda: (
                get_entities().get("forecast", {}).get("attributes", {}).get("origin")
                == format_time(last_hour)
            )
        )
        answer = site.get("api/sensor", name="garden")["answer"]
        wait_for_state("advice", f"{answer['headline']} {answer['advice']}")
        garden_entities = get_entities()
        states = {name: entity["state"] for name, entity in garden_entities.items()}
        assert len(states) == 33
        assert not {"unknown", "unavailable"} & set(states.values()), states
        assert float(states["pm2_5"]) == garden[-1]
        assert int(states["pm2_5_index"]) == forecast["now"]["index"]
        assert states["pm2_5_category"] == forecast["now"]["category"]
        assert float(states["pm2_5_in_24_h"]) == forecast["p50"][23]
        assert float(states["peak_tomorrow"]) == forecast["tomorrow"]["peak"]
        assert int(states["chance_of_a_bad_day_tomorrow"]) == round(100 * forecast["tomorrow"]["chance"])
        assert datetime.fromisoformat(states["clean_air_from"]) == datetime.fromisoformat(
            forecast["clean_window"]["start"]
        )
        assert (states["air"], int(states["index_now"])) == (answer["status"], answer["index"])
        assert (states["health"], states["problem"]) == ("ok", "off")
        assert garden_entities["forecast"]["attributes"]["p90"] == forecast["p90"]
        assert sum("hazecast" in name for name in home_assistant.get_states()) == 2 * 33
        assert evaluate_card_series(home_assistant.get_states()) == [
            [[1000 * (last_hour + lead * HOUR), value] for lead, value in enumerate(forecast[output], 1)]
            for output in ("p50", "p10", "p90")
        ]

        with connect_mqtt(home_assistant.broker.url) as client:
            for message, name, state in (
                (forecast | {"clean_window": None}, "clean_air_from", "unknown"),
                (forecast | {"expires": format_time(last_hour - DAY)}, "pm2_5", "unavailable"),
                (
                    forecast | {"now": {"pm25": 5, "index": None, "category": None}},
                    "pm2_5_category",
                    "unknown",
                ),
                (None, "pm2_5", "unavailable"),
                (forecast, "pm2_5", str(garden[-1])),
            ):
                client.publish("hazecast/forecasts/garden", json.dumps(message) if message else "")
                wait_for_state(name, state)
            client.publish(
                "hazecast/answers/garden", json.dumps(answer | {"expires": format_time(last_hour)})
            )
            wait_for_state("air", "unknown")
            wait_for_state("advice", "unknown")
            send_reading(client, "garden", int(time.time()) - 15 * MINUTE, pm25=800)
            wait_until(lambda: "not confirmed" in get_entities()["advice"]["state"])
            assert get_entities()["air"]["state"] == "unknown"
            send_reading(client, "garden", None, pm25=810)
            for name, state in (
                ("air", "poor"),
                ("category_now", "Hazardous"),
                ("pm2_5_category", "Hazardous"),
            ):
                wait_for_state(name, state)
    wait_for_state("pm2_5", "unavailable")
    wait_for_state("health", "unavailable")
    log = (home_assistant.directory / "log").read_text()
    assert "hazecast" not in log.lower()
    assert "template" not in log.lower()


def test_station_without_pm25_has_the_overall_index_and_its_gases(home_assistant, tmp_path):  # noqa: F811
    def get_entities():
        states = home_assistant.get_states().items()
        return {name.partition("hazecast_kerb_")[2]: entity for name, entity in states if "_kerb_" in name}

    last_hour = get_current_hour() - HOUR
    readings = [{"o3": 150 + hour, "no2": 30 - hour, "co": 400 + hour} for hour in range(9)]
    with Site(tmp_path, home_assistant.broker, "", "--prefix", "gases") as site:
        site.publish_series({"kerb": readings}, last_hour, "gases")
        forecast = site.get("api/sensor", name="kerb")["forecast"]
        wait_until(
            lambda: (
                get_entities().get("co_forecast", {}).get("attributes", {}).get("origin")
                == forecast["origin"]
            )
        )
        entities, overall = get_entities(), forecast["tomorrow"]["overall"]
    assert not {"pm2_5", "forecast", "so2_forecast"} & entities.keys()
    assert entities["ozone_forecast"]["attributes"]["p90"] == forecast["pollutants"]["o3"]["p90"]
    assert entities["overall_forecast"]["attributes"]["index"] == forecast["overall_hours"]["index"]
    assert int(entities["overall_index_tomorrow"]["state"]) == overall["index"]
    assert entities["overall_index_tomorrow"]["attributes"]["chances"] == overall["chances"]
    assert entities["dominant_pollutant_tomorrow"]["state"] == "o3"
    assert "template" not in (home_assistant.directory / "log").read_text().lower()


def test_the_blueprint_turns_an_alert_into_a_notification(home_assistant, tmp_path):  # noqa: F811
    blueprints = home_assistant.directory / "blueprints/automation"
    blueprints.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "deploy/home-assistant/alerts.yaml", blueprints)
    automation = {"use_blueprint": {"path": "alerts.yaml", "input": {"topic": "smoky/alerts"}}}
    (home_assistant.directory / "configuration.yaml").write_text(json.dumps({"automation": [automation]}))
    home_assistant.call_api("services/automation/reload", {})
    stream = Request(
        f"{home_assistant.url}/api/stream?restrict=call_service",
        headers={"Authorization": f"Bearer {home_assistant.token}"},
    )
    with (
        urlopen(stream, timeout=90) as events,
        Site(tmp_path, home_assistant.broker, "", "--prefix", "smoky") as site,
    ):
        site.publish_series({"roof": [60, 70, 80]}, get_current_hour() - HOUR, "smoky")
        call = next(json.loads(line[5:])["data"] for line in events if line.startswith(b"data: {"))
    assert (call["domain"], call["service_data"]["title"]) == ("persistent_notification", "Poor air")
    assert call["service_data"]["message"].startswith("PM2.5 at roof was 60 µg/m³")
