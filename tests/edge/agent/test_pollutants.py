"""The agent's forecasts and status for sensors that measure more than PM2.5, or something else."""

import pytest

from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.service import Service
from tests.support import simulated_site
from tests.support.clocks import NOON
from tests.support.commands import hazecast_edge
from tests.support.simulated_site import Message, SimulatedSite


@pytest.fixture
def received(monkeypatch):
    """Return the (seconds since NOON, ForecastSet) pairs that the services get."""
    pairs = []

    class Recorder(Service):
        def on_forecasts(self, forecasts):
            pairs.append((self.host.clock.wall() - NOON, forecasts))

    monkeypatch.setattr(simulated_site, "SERVICES", [lambda agent, _: Recorder(agent)])
    return pairs


def make_message(seconds, **values):
    return Message(NOON + seconds, "station", NOON + seconds, values)


def test_a_station_without_pm25_is_forecast_from_its_first_reading_and_scored(tmp_path, received):
    site = SimulatedSite(tmp_path, provisional=True)
    site.send(make_message(hour * HOUR + MINUTE, no2=20 + hour, o3=60 - hour) for hour in range(9))
    sensor = site.run_until(8.5).get_status()["sensors"]["station"]
    seconds, first = received[0]
    assert (seconds < 2 * MINUTE, first.provisional, list(first.batches)) == (True, True, ["no2", "o3"])
    assert (sensor["health"], sensor["skill"], list(sensor["skills"])) == ("ok", None, ["no2", "o3"])
    assert sensor["skills"]["o3"]["bands"][0]["count"] == 12
    assert " o3 " in hazecast_edge("status", "--state", tmp_path)


def test_pollutants_in_separate_messages_all_stay_in_the_provisional_forecast(tmp_path, received):
    site = SimulatedSite(tmp_path, provisional=True)
    site.send([make_message(MINUTE, pm25=9, no2=20, o3=60), make_message(HOUR + MINUTE, no2=25)])
    site.send([make_message(HOUR + 2 * MINUTE, pm25=10)])
    site.run_until(1.5)
    assert all(list(forecasts.batches) == ["pm25", "no2", "o3"] for _, forecasts in received)
    seconds, forecasts = next(pair for pair in received if pair[1].origin == NOON + HOUR)
    assert [batch.recent[0, -1] for batch in forecasts.batches.values()] == [10, 25, 60]
    assert seconds < HOUR + 3 * MINUTE
