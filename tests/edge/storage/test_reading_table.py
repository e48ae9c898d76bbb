"""The buffering of inserted readings."""

import random

from hazecast_edge.data.times import MICROSECONDS_PER_SECOND
from hazecast_edge.storage.state import open_reader, open_writer
from tests.support.clocks import NOON


def list_values(state):
    readings = state.readings.list_newest(NOON, NOON + 1000, 10_000)
    return {
        (sensor, time, name): value for sensor, time, values in readings for name, value in values.items()
    }


def test_duplicates_are_detected_across_buffers_commits_and_restarts(tmp_path):
    rng, expected = random.Random(0), {}
    for run in range(4):
        with open_writer(tmp_path) as state:
            for step in range(200):
                sensor, time = rng.choice("abc"), NOON + 20 * run + step // 10 + rng.randint(0, 5)
                values = {name: rng.random() for name in rng.sample(["pm25", "no2", "humidity"], 2)}
                new = {(sensor, time, name): value for name, value in values.items()}
                sensor_id = state.sensors.register_name(sensor)
                is_stored = state.readings.add_reading(time * MICROSECONDS_PER_SECOND, sensor_id, values)
                assert is_stored == bool(new.keys() - expected.keys())
                expected = new | expected
                if step % 70 == 0:
                    assert list_values(state) == expected
            state.commit()
        with open_reader(tmp_path) as state:
            assert list_values(state) == expected


def test_a_buffered_reading_is_an_uncommitted_change(tmp_path):
    with open_writer(tmp_path) as state:
        sensor_id = state.sensors.register_name("a")
        state.commit()
        state.readings.add_reading(NOON * MICROSECONDS_PER_SECOND, sensor_id, {"pm25": 5})
        assert state.has_uncommitted_changes
        state.commit()
        with open_reader(tmp_path) as reader:
            assert list_values(reader) == {("a", NOON, "pm25"): 5}
