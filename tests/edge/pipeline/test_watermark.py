import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.data.times import HOUR
from hazecast_edge.pipeline.aggregation import HourWatermark

GRACE_SECONDS, FAR_FUTURE = 300, 1000 * HOUR


class FakeSite:
    """Drives a watermark with hour indices and a manual monotonic clock."""

    def __init__(self):
        self.monotonic_time = self.connected_at = self.last_arrival = 0
        self.watermark = HourWatermark(0, GRACE_SECONDS, lambda: self.monotonic_time)

    def record_reading(self, sensor_id, hour_index):
        self.watermark.record_reading(sensor_id, hour_index * HOUR)
        self.last_arrival = self.monotonic_time

    def close_due_hours(self, now=FAR_FUTURE):
        closed_indices = []
        while (hour := self.watermark.get_due_hour(now, self.connected_at, self.last_arrival)) is not None:
            self.watermark.close_hour(hour)
            closed_indices.append(hour // HOUR)
        return closed_indices


@pytest.fixture
def site():
    """Return a site whose sensors 0 and 1 have reported hour 1."""
    site = FakeSite()
    site.record_reading(0, 1)
    site.record_reading(1, 1)
    return site


def test_an_hour_closes_when_every_sensor_reports_a_later_one(site):
    site.record_reading(0, 2)
    assert site.close_due_hours() == []
    site.record_reading(1, 5)
    assert site.close_due_hours() == [1]


def test_only_sensors_from_the_same_or_previous_hour_are_awaited(site):
    for hour_index in (2, 3, 4):
        site.record_reading(0, hour_index)
    site.monotonic_time = GRACE_SECONDS - 1
    site.record_reading(0, 5)
    assert site.close_due_hours() == []
    site.monotonic_time = GRACE_SECONDS
    assert site.close_due_hours() == [1, 2, 3, 4]


def test_an_idle_hour_closes_only_after_its_end(site):
    site.monotonic_time = GRACE_SECONDS
    assert site.close_due_hours(now=2 * HOUR - 1) == []
    assert site.close_due_hours(now=2 * HOUR) == [1]


def test_one_fast_clock_does_not_close_the_hour_early(site):
    site.record_reading(0, 2)
    site.monotonic_time = GRACE_SECONDS
    assert site.close_due_hours(now=2 * HOUR - 60) == []


def test_the_grace_period_restarts_at_each_connection(site):
    site.record_reading(0, 2)
    site.monotonic_time, site.connected_at = 5000, None
    assert site.close_due_hours() == []
    site.connected_at = 5000 - GRACE_SECONDS + 1
    assert site.close_due_hours() == []
    site.monotonic_time += 1
    assert site.close_due_hours() == [1, 2]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 8)), max_size=40))
def test_within_the_grace_period_it_matches_a_reference_implementation(readings):
    site, recorded, closed_index = FakeSite(), set(), 0
    for sensor_id, hour_index in readings:
        if hour_index <= closed_index:
            continue
        site.record_reading(sensor_id, hour_index)
        recorded.add((sensor_id, hour_index))
        expected = []
        for candidate in sorted({hour for _, hour in recorded if hour > closed_index}):
            awaited = {sensor for sensor, hour in recorded if hour in (candidate - 1, candidate)}
            if not awaited <= {sensor for sensor, hour in recorded if hour > candidate}:
                break
            expected.append(closed_index := candidate)
        assert site.close_due_hours() == expected
