"""Sensors that report less than hourly, upload in batches, or measure no PM2.5."""

import numpy as np
import pytest

from hazecast_edge.data.times import HOUR, MINUTE, format_time
from tests.support.clocks import NOON
from tests.support.simulated_site import Message, SimulatedSite, stream_readings


def list_sensor_alerts(site):
    alerts = [publication.content for publication in site.list_published("alerts")]
    return [(alert["state"], alert["sensors"]) for alert in alerts if alert["kind"] == "sensor"]


def list_health_states(site, sensor):
    return [publication.content["health"] for publication in site.list_published(f"health/{sensor}")]


@pytest.fixture
def site(tmp_path):
    site = SimulatedSite(tmp_path, provisional=True)
    site.send(stream_readings("live", (0, 24), 30 * MINUTE))
    return site


def test_a_batch_gives_a_forecast_on_arrival(site):
    site.send(stream_readings("cellular", (0, 13), 10 * MINUTE, batch_interval=4 * HOUR))
    site.run_until(13)
    # Hours whose first lead had ended when the batch arrived get no forecast.
    assert site.list_origins("cellular") == [0, 3, 4, 7, 8, 11, 12]
    arrival = NOON + 8 * HOUR + 21 * MINUTE
    publications = [
        item for item in site.list_published("forecasts/cellular") if 0 <= item.time - arrival < MINUTE
    ]
    assert publications[-1].content["origin"] == format_time(NOON + 8 * HOUR)
    assert list_sensor_alerts(site) == []
    assert set(list_health_states(site, "cellular")) == {"ok"}


def test_a_late_forecast_uses_no_reading_after_its_origin(tmp_path):
    curves = []
    for later_pm25 in (5, 30):
        site = SimulatedSite(tmp_path / str(later_pm25))
        get_pm25 = lambda time, later=later_pm25: later if time >= NOON + 4 * HOUR else 5  # noqa: E731
        site.send(stream_readings("live", (0, 5), get_pm25=get_pm25))
        site.send(stream_readings("cellular", (1, 5), batch_interval=4 * HOUR, get_pm25=get_pm25))
        with site.run_until(4.5).open_state() as state:
            batch = state.forecasts.get_newest("cellular")
        assert batch.origin == NOON + 3 * HOUR
        curves.append(batch.curve)
    np.testing.assert_array_equal(*curves)


def test_a_forecast_whose_first_lead_has_ended_is_published_but_not_stored(site):
    site.send([Message(NOON + 4 * HOUR + 21 * MINUTE, "delayed", NOON + 2 * HOUR, {"pm25": 5})])
    site.run_until(4.5)
    forecast = site.list_published("forecasts/delayed")[0].content
    assert (forecast["origin"], forecast["provisional"]) == (format_time(NOON + 2 * HOUR), True)
    assert site.list_origins("delayed") == []


@pytest.mark.parametrize("interval_hours", [2, 3])
def test_a_slow_sensor_is_stale_only_when_it_is_overdue(site, interval_hours):
    site.settings["provisional"] = False
    site.send(stream_readings("slow", (0, 10), interval_hours * HOUR))
    site.run_until(12)
    assert (set(list_health_states(site, "slow")), list_sensor_alerts(site)) == ({"ok"}, [])
    site.run_until(24)
    assert (list_health_states(site, "slow")[-1], list_sensor_alerts(site)) == (
        "stale",
        [("raised", ["slow"])],
    )


def test_a_stuck_batch_sensor_is_reported(site):
    site.settings["provisional"] = False
    site.send(stream_readings("cellular", (0, 13), batch_interval=4 * HOUR, get_pm25=lambda _: 20))
    assert site.run_until(11.5).get_status()["sensors"]["cellular"]["health"] == "stuck"


def test_a_sensor_without_pm25_is_not_stale(site):
    site.send([message._replace(values={"no2": 40}) for message in stream_readings("gas", (0, 5))])
    assert site.run_until(5).get_status()["sensors"]["gas"]["health"] == "ok"
    assert list_sensor_alerts(site) == []


def test_the_open_hour_is_published_again_after_a_restart(site):
    site.run_until(1.2).published.clear()
    forecast = site.run_until(1.22).list_published("forecasts/live")[-1].content
    assert (forecast["origin"], forecast["provisional"]) == (format_time(NOON + HOUR), True)
