"""Messages with the same paths share cached decisions, which must not depend on earlier values."""

import json

import pytest

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.ingest.decoders.path_cache import PathCache
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder


@pytest.fixture
def decode_values():
    decoder = PayloadDecoder(SourceConfig(topic="air", name="roof"), QUANTITIES)
    return lambda **fields: decoder("air", json.dumps(fields).encode())[0].values


def test_a_unit_is_read_from_each_message(decode_values):
    for unit, expected in [("µg/m³", {"pm25": 5, "pm10": 8}), ("#/cm³", {"pm25": 5})] * 2:
        assert decode_values(pm25=5, pm10=8, pm10_unit=unit) == expected


def test_a_conflict_is_detected_in_each_message(decode_values):
    assert decode_values(left={"pm25": 5}, right={"pm25": 5}) == {"pm25": 5}
    with pytest.raises(BadMessageError, match=r"look like PM2\.5"):
        decode_values(left={"pm25": 5}, right={"pm25": 9})


def test_a_key_that_held_a_time_may_hold_a_temperature(decode_values):
    assert decode_values(pm25=5, t=1_793_644_811) == {"pm25": 5}
    assert decode_values(pm25=5, t=21) == {"pm25": 5, "temperature": 21}


def test_the_cache_is_bounded_in_entries_and_in_key_length():
    cache = PathCache(len)
    assert cache[("a" * 20_000, "b")] == 2
    assert not cache
    assert all(cache[(str(index),)] == 1 for index in range(1000))
    assert 0 < len(cache) <= 256
