"""Each sensor's delivery cadence, and the silence timeout that follows from it."""

from itertools import accumulate

import pytest

from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.storage.state import open_writer
from tests.support.clocks import NOON


def record_gaps(directory, gaps):
    with open_writer(directory) as state:
        sensor_id = state.sensors.register_name("roof")
        for time in accumulate(gaps, initial=NOON):
            state.sensors.record_arrivals({sensor_id: time})
        return state.sensors.list_rows()[0]


@pytest.mark.parametrize(
    ("gaps", "cadence", "timeout_hours"),
    [
        pytest.param([MINUTE], None, 12, id="one delivery"),
        pytest.param([MINUTE] * 60, MINUTE, 2, id="streaming"),
        pytest.param([MINUTE] * 60 + [9 * HOUR], MINUTE, 2, id="streaming, after an outage"),
        pytest.param([3 * HOUR], 3 * HOUR, 7.5, id="three-hourly"),
        pytest.param([MINUTE, MINUTE, 4 * HOUR] * 5, 4 * HOUR, 10, id="batches that take minutes"),
        pytest.param([MINUTE] * 60 + [4 * HOUR] * 2, 4 * HOUR, 10, id="reconfigured to batches"),
        pytest.param([4 * HOUR] * 5 + [MINUTE] * 50, MINUTE, 2, id="reconfigured to streaming"),
        pytest.param([HOUR] * 5 + [-90 * HOUR, HOUR], HOUR, 2.5, id="a backward clock step"),
    ],
)
def test_the_silence_timeout_follows_the_cadence(tmp_path, gaps, cadence, timeout_hours):
    row = record_gaps(tmp_path, gaps)
    assert row.cadence == cadence
    assert not row.is_silent(row.last_seen + timeout_hours * HOUR)
    assert row.is_silent(row.last_seen + timeout_hours * HOUR + 1)
