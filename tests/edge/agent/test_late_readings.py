"""Late readings are applied in steps. Whatever happens between those, each one reaches its hour."""

from itertools import count

import pytest

from hazecast_edge.agent import loop
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.pipeline import late_readings
from hazecast_edge.quality.screening import screen_hours
from tests.support.clocks import NOON
from tests.support.simulated_site import (
    Message,
    SimulatedCrashError,
    SimulatedSite,
    call_between_steps,
    stream_readings,
)


@pytest.fixture(autouse=True)
def shorten_steps(monkeypatch):
    monkeypatch.setattr(loop, "JOB_SLICE", 0)
    monkeypatch.setattr(late_readings, "_CHUNK_SENSOR_HOURS", 2)


def assert_hours_are_screened(site):
    with site.open_state() as state:
        raw, screened = (state.hours.read_range(name, NOON, NOON + 3 * HOUR) for name in ("raw", "screened"))
    assert screened.values.tobytes() == screen_hours(raw, Config()).table.values.tobytes()


@pytest.mark.parametrize("step_count", [0, 4, 8, 12])  # of two chunks
def test_a_crash_loses_no_acknowledged_late_reading(tmp_path, monkeypatch, step_count):
    def crash_after_commit(*_):
        if next(step_counter) == step_count:
            site.agent.commit()
            raise SimulatedCrashError

    site, step_counter = SimulatedSite(tmp_path), count()
    call_between_steps(monkeypatch, "apply_late_readings", crash_after_commit)
    late = [Message(NOON + 3.1 * HOUR, "a", NOON + hour * HOUR + 30 * MINUTE, {"pm25": 9}) for hour in (0, 2)]
    site.send(stream_readings("a", (0, 4)), late)
    assert site.run_until(3.2).time < NOON + 3.2 * HOUR
    assert not [message for message in site.queue if message in late]
    assert_hours_are_screened(site)
    site.run_until(3.2, should_crash=True)
    assert site.read_hours("a") == {0: (3 * 3 + 9) / 4, 1: 3.25, 2: (3 * 3.5 + 9) / 4}
    assert_hours_are_screened(site)


def test_a_stream_of_late_readings_neither_blocks_a_close_nor_is_pruned_unapplied(tmp_path, monkeypatch):
    def send_late_reading(hour):
        if hour == NOON + 5 * HOUR:
            sensors.append(f"late{len(sensors)}")
            assert len(sensors) < 200
            site.send([Message(site.time, sensors[-1], NOON - 2 * DAY, {"pm25": 7})])

    site, sensors = SimulatedSite(tmp_path, keep={"readings_days": 1}), []
    call_between_steps(monkeypatch, "close_hour", send_late_reading)
    site.send(stream_readings("a", (0, 7)))
    site.run_until(6.2)
    with site.open_state() as state:
        assert state.values.readings_start > NOON - DAY
    assert {site.read_hours(sensor).get(-48) for sensor in sensors} == {7}
