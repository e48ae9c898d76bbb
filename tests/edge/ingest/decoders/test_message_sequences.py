"""The decoder's checks that depend on earlier messages, and properties of batches."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder


def decode_messages(messages):
    decoder = PayloadDecoder(SourceConfig(topic="air/{device}"), QUANTITIES)
    return [reading for message in messages for reading in decoder("air/lane", json.dumps(message).encode())]


def decode_temperatures(*temperatures):
    readings = decode_messages({"pm25": 1, "temp": temperature} for temperature in temperatures)
    return [round(reading.values["temperature"]) for reading in readings]


def test_alternating_devices_are_rejected_despite_a_message_counter():
    messages = [{"id": index, "room": room, "pm25": 1} for index, room in enumerate("abab")]
    with pytest.raises(BadMessageError, match="set device_from = 'room'"):
        decode_messages(messages)


@pytest.mark.parametrize("ids", ["aaabbb", [1, 2, 3, 4, 1, 2, 3], "aaba"])
def test_replaced_device_or_restarted_counter_is_accepted(ids):
    assert len(decode_messages({"id": value, "pm25": 1} for value in ids)) == len(ids)


def test_fahrenheit_persists_after_the_temperature_falls():
    assert decode_temperatures(77, 68, 59, 50) == [25, 20, 15, 10]


@pytest.mark.parametrize("temperatures", [(21, 110, 21), (85, 85, 21)])
def test_faulty_celsius_reading_is_not_converted(temperatures):
    assert decode_temperatures(*temperatures) == [*temperatures]


@given(st.floats(-30, 45), st.floats(10, 100), st.sampled_from([0, 1]))
def test_celsius_with_a_dew_point_is_never_converted(temperature, humidity, digits):
    gamma = math.log(humidity / 100) + 17.27 * temperature / (237.7 + temperature)
    dew_point = min(237.7 * gamma / (17.27 - gamma), 35)
    exact = {"temperature": temperature, "dew_point": dew_point, "humidity": humidity}
    message = {name: round(value, digits) for name, value in exact.items()}
    if dew_point < 35:
        assert decode_messages([message])[0].values == message


@given(st.dictionaries(st.integers(17 * 10**8, 18 * 10**8), st.integers(0, 500), min_size=1))
def test_batch_layouts_equal_single_messages(series):
    rows = [{"time": time, "pm25": value} for time, value in series.items()]
    expected = decode_messages(rows)
    assert decode_messages([{"time": 18 * 10**8, "log": rows}]) == expected
    assert decode_messages([{"timestamps": [*series], "pm25": [*series.values()]}]) == expected
    assert decode_messages([{"pm25": [*series.items()]}]) == expected
    assert decode_messages([{"columns": ["time", "pm25"], "rows": [*series.items()]}]) == expected
    assert decode_messages([{time: {"pm25": value} for time, value in series.items()}]) == expected


def test_batch_is_not_limited_by_the_number_of_keys():
    rows = [{"ts": 18 * 10**8 + index, "pm25": 1} for index in range(1500)]
    assert len(decode_messages([{"log": rows}])) == len(rows)


def test_large_envelope_with_a_large_batch_is_rejected():
    message = {f"k{index}": 0 for index in range(1000)} | {"log": [{"ts": 18 * 10**8, "pm25": 1}] * 600}
    with pytest.raises(BadMessageError, match="smaller batches"):
        decode_messages([message])


def test_too_many_keys_in_a_batch_are_rejected_before_classification(monkeypatch):
    monkeypatch.delattr("hazecast_edge.ingest.decoders.path_roles.RoleResolver._parse_path")
    with pytest.raises(BadMessageError, match="different keys"):
        decode_messages([{"log": [{f"pm25_{index}": 1} for index in range(5000)]}])
