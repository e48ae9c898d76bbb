"""Safety properties of the whole agent, under seeded random cadences, batches, clocks, restarts and smoke."""

import logging
import random
from collections import defaultdict

import pytest

from hazecast_edge.data.times import DAY, HOUR, MIN_VALID_TIME, MINUTE
from tests.support.clocks import NOON
from tests.support.simulated_site import SimulatedSite, stream_readings

HOUR_COUNT, ALERT_LEVEL = 7, 35
CLOCK_ERRORS = (365 * DAY, 2 * HOUR, 8 * MINUTE, -HOUR, -5 * HOUR, -400 * DAY, MIN_VALID_TIME - NOON)
SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 40))]


class Scenario:
    """Three sensors, of which `faulty` gets a wrong clock at some time, and two restarts."""

    def __init__(self, seed):
        generator = random.Random(seed)
        self.is_synchronized = generator.choice([None, True, False])
        self.clock_error = CLOCK_ERRORS[seed % len(CLOCK_ERRORS)]
        self.messages, onsets = [], {}
        for sensor in ("faulty", "roof", "yard"):
            onsets[sensor] = onset = NOON + generator.uniform(1, HOUR_COUNT - 2) * HOUR
            self.messages += stream_readings(
                sensor,
                (0, HOUR_COUNT),
                interval=generator.choice([5, 10, 20] if sensor == "faulty" else [10, 20, 60, 120]) * MINUTE,
                batch_interval=generator.choice([None, None, HOUR, 3 * HOUR]),
                get_pm25=lambda time, onset=onset: (300 if time >= onset else 3) + generator.random(),
            )
        self.fault_time = generator.choice([NOON, onsets["faulty"], NOON + generator.uniform(0, 5) * HOUR])
        # (hour, should_crash, hours of downtime). A stop soon after an arrival catches work in progress.
        arrivals = sorted({message.arrival for message in self.messages if message.arrival < NOON + 6 * HOUR})
        self.stops = [
            (
                (time + generator.choice([1, 4, 5, 30]) - NOON) / HOUR,
                generator.random() < 0.7,
                generator.choice([0, 0.3]),
            )
            for time in sorted(generator.sample(arrivals, 2))
        ]

    def run(self, directory, clock_error):
        site = MonitoredSite(directory, self.is_synchronized, provisional=False)
        site.send(
            message._replace(timestamp=message.timestamp + clock_error)
            if message.sensor == "faulty" and message.timestamp >= self.fault_time
            else message
            for message in self.messages
        )
        for hour, should_crash, downtime in self.stops:
            if NOON + hour * HOUR > site.time:
                site.run_until(hour, should_crash).wait_until(hour + downtime)
        return site.run_until(HOUR_COUNT + 3)


class MonitoredSite(SimulatedSite):
    """Asserts, whenever the agent is idle, that no retained advice is good after three high readings."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.high_counts = defaultdict(int)  # of each sensor's newest readings

    def on_delivery(self, message):
        is_high = message.values["pm25"] > ALERT_LEVEL
        self.high_counts[message.sensor] = self.high_counts[message.sensor] + 1 if is_high else 0

    def on_idle(self):
        for sensor in [sensor for sensor, count in self.high_counts.items() if count >= 3]:
            for publication in self.list_published(f"answers/{sensor}")[-1:]:
                assert publication.content["status"] in ("poor", "unknown"), (self.time - NOON, publication)


@pytest.mark.parametrize("hours", [1, 5], ids=["repeating timestamps", "new timestamps"])
def test_smoke_is_reported_after_a_sensor_clock_is_set_back(tmp_path, hours):
    site = MonitoredSite(tmp_path)
    site.send(stream_readings("roof", (0, 1), 5 * MINUTE))
    site.send(stream_readings("roof", (1, 2), 5 * MINUTE, -hours * HOUR, get_pm25=lambda _: 300))
    assert [item.content["kind"] for item in site.run_until(2).list_published("alerts")] == ["air"]


@pytest.mark.parametrize("minutes", [15, 300], ids=["repeating timestamps", "new timestamps"])
def test_restarts_do_not_conceal_smoke_after_a_sensor_clock_is_set_back(tmp_path, minutes):
    site = SimulatedSite(tmp_path)
    site.send(stream_readings("roof", (0, 1), 5 * MINUTE))
    site.send(stream_readings("roof", (1, 2), 5 * MINUTE, -minutes * MINUTE, get_pm25=lambda _: 300))
    for minute in (7, 8, 12, 13):  # high readings arrive at 1, 6 and 11 minutes past
        site.run_until(1 + minute / 60, should_crash=True)
    assert site.list_published("answers/roof")[-1].content["status"] in ("poor", "unknown")


@pytest.mark.parametrize("seed", SEEDS)
def test_safety_properties_hold(tmp_path, caplog, seed):
    scenario = Scenario(seed)
    reference = scenario.run(tmp_path / "reference", clock_error=0)
    caplog.clear()
    with caplog.at_level(logging.INFO, "hazecast_edge.alerts"):
        site = scenario.run(tmp_path / "faulty", scenario.clock_error)

    assert not [record for record in caplog.records if record.exc_info]
    raised = {record.args for record in caplog.records if record.msg.startswith("Alert:")}
    alerts = [publication.content for publication in site.list_published("alerts")]
    assert raised == {(alert["title"], alert["message"]) for alert in alerts}
    assert any(alert["kind"] == "air" for alert in alerts)

    for sensor in ("roof", "yard"):
        assert reference.read_hours(sensor).items() <= site.read_hours(sensor).items()
        # Unless a neighbour confirms it by the close, the first hour of smoke is a spike, with no forecast.
        smoke_hours = sorted(hour for hour, mean in site.read_hours(sensor).items() if mean > 100)
        assert set(reference.list_origins(sensor)) - {*smoke_hours[:1]} <= set(site.list_origins(sensor))
