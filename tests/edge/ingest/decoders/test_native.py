import json
import math
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.sensor_names import get_name_error, to_topic_level
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND
from hazecast_edge.ingest.decoders.native import create_native_decoder
from hazecast_edge.ingest.decoders.records import MAX_BYTES, MAX_NESTING, MAX_PATHS

decode_native = create_native_decoder([*QUANTITIES, "traffic"])
NOON = int(datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp())


def decode_reading(payload):
    (reading,) = decode_native(
        "site/readings/porch", payload if isinstance(payload, bytes) else payload.encode()
    )
    return reading


@pytest.mark.parametrize(
    "payload",
    [
        '{"pm25": 14.2}',
        '{"PM2.5": 14.2}',
        '{" pm2_5 ": "14.2"}',
        '{"pm25": "14,2"}',
        '{"pm25": " 14.2 µg/m³ "}',
        '{"pm25": "0.0142 mg/m3"}',
        '{"pm25": 1.42e1, "time": null, "humidity": null}',
        '{"pm25": 14.2, "temperature": NaN, "humidity": "n/a", "pressure": "fault"}',
        '{"pm25": 14.2, "rssi": -60, "pm25_aqi": 60, "pm25_corrected": 9}',
        '{"pm25": 0.0142, "unit": "mg/m3"}',
        '{"pm25": {"value": 0.0142, "unit": "mg/m³"}}',
        '{"pm25": 14.2, "pm2_5": 14.2, "unit": "F"}',
        '{"pm25_outdoor": 14.2, "pm25_age": 9}',
        '{"pm25": 14.2,}',
        '[{"pm25": 14.2}]',
        '\ufeff{"pm25": 14.2}\r\n',
        '{"pm25": 14.2}\0',
        '{"pm25": 14.2}'.encode("utf-16"),
    ],
)
def test_payload_variants_decode_to_the_same_reading(payload):
    assert decode_reading(payload) == Reading("porch", None, {"pm25": pytest.approx(14.2)})


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-14T12:00:00Z",
        "2026-03-14T17:30+05:30",
        "2026-03-14 05:00:00 -0700",
        "2026-03-14 12:00:00 UTC",
        "2026/03/14T12:00:00z",
        "20260314T120000Z",
        "2026-03-14T13:00+01:00[Europe/Paris]",
        "2026-03-14T12:00:00.000000000+00:00",
        "2026-03-14T12:00:00+00:00Z",
        "2026-03-14 13:00:00 +0100 CET",
        "Sat, 14 Mar 2026 12:00:00 GMT",
        "Sat Mar 14 12:00:00 UTC 2026",
        "Sat Mar 14 2026 13:00:00 GMT+0100 (Central European Standard Time)",
        NOON,
        str(NOON),
        NOON * 10**3,
        NOON * 10**6,
        NOON * 10**9,
    ],
)
@pytest.mark.parametrize("key", ["time", "Timestamp"])
def test_time_formats_decode_to_the_same_time(key, time):
    assert decode_reading(json.dumps({key: time, "pm25": 1})).time == NOON * MICROSECONDS_PER_SECOND


@pytest.mark.parametrize("time", ["2026-03-14T12:00:00", "2026-03-14", "14/03/2026 12:00", "", "now", True])
def test_time_without_a_zone_is_ignored(time):
    assert decode_reading(json.dumps({"time": time, "pm25": 1})).time is None


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("14.2", "JSON object"),
        ("pm25=14.2", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        ("{}", "no value"),
        ('{"pm25": NaN}', "no value"),
        ('{"pm25": nan}', "no value"),
        ('{"dust": 3}', "no value"),
        ('{"pm25": true}', "not a number"),
        ('{"pm25": "high", "humidity": 50}', "not a number"),
        ('{"pm25": "1,234"}', "thousands or decimals"),
        ('{"pm25": "12 ppm"}', "not a unit of pm25"),
        ('{"pm25": 1' + "0" * 400 + "}", "too large"),
        ('{"pm25": 1, "time": "03/04/2026 12:00+01:00"}', "cannot read the time"),
        ('{"pm25": 1' + " " * MAX_BYTES + "}", "larger than 500 kB"),
        ('{"pm25": 1, "a":' + "[" * MAX_NESTING + "]" * MAX_NESTING + "}", "nested"),
        ("[" * 100_000, "nested"),
        (json.dumps({"pm25": 1, "a": [0] * MAX_PATHS}), "different keys"),
        (json.dumps([{f"k{n}": 1} for n in range(MAX_PATHS + 1)]), "different keys"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_invalid_payload_is_rejected_with_its_cause(payload, cause):
    with pytest.raises(BadMessageError, match=cause):
        decode_reading(payload)


@pytest.mark.parametrize("alias", ["pm25_raw", "pm2_5", "pm25_atm"])
def test_pm25_key_takes_precedence_over_its_aliases(alias):
    (reading,) = decode_native("site/readings/porch", b'{"pm25": 14, "%b": 30}' % alias.encode())
    assert reading.values == {"pm25": 14}


def test_canonical_key_takes_precedence_for_other_quantities():
    assert decode_reading('{"temp": 70, "temperature_raw": 30, "temperature": 21}').values == {
        "temperature": 21
    }


@pytest.mark.parametrize("payload", [b'{"pm25": [1]}', b'{"pm25": {"a": 1}}'])
def test_nested_pm25_is_rejected(payload):
    with pytest.raises(BadMessageError, match="one number"):
        decode_native("site/readings/porch", payload)


def test_empty_payload_is_rejected():
    with pytest.raises(BadMessageError, match="no value"):
        decode_native("site/readings/porch", b"")


@given(
    st.dictionaries(st.sampled_from([*QUANTITIES, "traffic"]), st.floats(-1e6, 1e6), min_size=1),
    st.datetimes(datetime(2000, 1, 2), datetime(2100, 1, 1)),  # noqa: DTZ001
    st.integers(-12 * 60, 14 * 60),
)
def test_fast_path_and_fallback_agree(values, local, minutes):
    time = local.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    expected_time = (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
    message = {"time": time.isoformat(), **values}
    assert (
        decode_reading(json.dumps(message))
        == decode_reading(json.dumps(message | {"rssi": 1}))
        == Reading("porch", expected_time, values)
    )


@given(st.text(min_size=1).filter(lambda name: not get_name_error(name)))
def test_sensor_name_round_trips_through_the_topic(name):
    assert decode_native(f"site/readings/{to_topic_level(name)}", b'{"pm25": 0}')[0].device == name


KEYS = st.sampled_from(["pm25", "time", "humidity", "PM10", ""]) | st.text(max_size=8)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.dictionaries(KEYS, JSON_VALUES, max_size=4))
def test_arbitrary_json_gives_finite_values_or_is_rejected(document):
    try:
        readings = decode_native("site/readings/porch", json.dumps(document).encode())
    except BadMessageError:
        return
    assert all(math.isfinite(value) for reading in readings for value in reading.values.values())
