"""Logs of sensor messages: JSON Lines, JSON documents and the output of `mosquitto_sub`."""

import gzip
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from tests.support.history import get_hourly_values, read_sources, write_file

TIMES = [datetime(2024, 3, 13, 8, 5, tzinfo=UTC) + timedelta(hours=index) for index in range(12)]
EXPECTED_HOURS = {f"{time:%Y-%m-%d %H}:00": 10.5 + index for index, time in enumerate(TIMES)}


def format_log(template):
    """Repeat `template` for each hour. $LOCAL is Warsaw's time without a zone, and $ZONED has its offset."""
    lines = []
    for index, time in enumerate(TIMES):
        local = f"{time + timedelta(hours=1):%Y-%m-%dT%H:%M:%S}"
        fields = {
            "$LOCAL": local,
            "$ZONED": f"{local}+0100",
            "$EPOCH": f"{time.timestamp():.0f}",
            "$PM": str(10.5 + index),
        }
        line = template
        for placeholder, text in fields.items():
            line = line.replace(placeholder, text)
        lines.append(line + "\n")
    return "".join(lines)


@pytest.fixture
def read_log(tmp_path):
    return lambda text, **options: read_sources(write_file(tmp_path / "data.log", text), **options)


@pytest.mark.parametrize(
    ("template", "sensor"),
    [
        ('{"time": $EPOCH, "pm25": $PM}', "data"),
        ('{"ts": $EPOCH000, "device_id": "roof", "air": {"pm2_5": $PM}}', "roof"),
        ('{"ingested_at": "2024-03-15T00:00:00Z", "obs_time": "$ZONED", "pm25": $PM}', "data"),
        ('[$ZONED] {"pm25": $PM}', "data"),
        (
            '$ZONED tele/shed/SENSOR {"Time":"$LOCAL","SDS0X1":{"PM2.5":$PM}}\n$ZONED tele/shed/LWT Online',
            "shed",
        ),
        ('$ZONED tele/shed/SENSOR {"Time":"1970-01-01T00:00:07","SDS0X1":{"PM2.5":$PM}}', "shed"),
        ('$EPOCH.25 zigbee2mqtt/Living room {"pm25": $PM}', "Living room"),
        (
            'hazecast/readings/roof {"time": "$ZONED", "pm25": $PM}\nhazecast/forecasts/roof {"pm25": 1}',
            "roof",
        ),
        ("$ZONED porch/sensor/pm_2_5/state $PM\n$ZONED porch/sensor/humidity/state 40", "porch"),
        ('{"tst":"$ZONED","topic":"zigbee2mqtt/desk","qos":0,"payload":{"pm25":$PM}}', "desk"),
        ('{"time": $EPOCH, "parameter": "pm25", "value": $PM, "location": "Mitte"}', "Mitte"),
    ],
)
def test_reads_log(read_log, template, sensor):
    assert get_hourly_values(read_log(format_log(template))) == {sensor: EXPECTED_HOURS}


def test_zoneless_times_require_timezone(read_log):
    text = format_log('tele/shed/SENSOR {"Time":"$LOCAL","SDS0X1":{"PM2.5":$PM}}')
    with pytest.raises(UserError, match="--timezone"):
        read_log(text)
    assert get_hourly_values(read_log(text, timezone="Europe/Warsaw")) == {"shed": EXPECTED_HOURS}


@pytest.mark.parametrize("has_local_epoch", [False, True])
def test_reads_separate_date_and_time_keys(read_log, has_local_epoch):
    rows = (
        {"date": f"{time:%F}", "time": f"{time.hour + 1:02}:05:00", "pm25": 10.5 + index}
        | ({"timestamp": int(time.timestamp()) + 3600} if has_local_epoch else {})
        for index, time in enumerate(TIMES)
    )
    history = read_log("\n".join(map(json.dumps, rows)), timezone="Europe/Warsaw")
    assert get_hourly_values(history) == {"data": EXPECTED_HOURS}


def test_log_without_times_explains_how_to_record_them(read_log):
    with pytest.raises(UserError, match="mosquitto_sub -F"):
        read_log(format_log('zigbee2mqtt/desk {"pm25": $PM}'))


@pytest.mark.parametrize("key", ["id", "Standort"])
def test_separates_devices_on_one_topic(read_log, key):
    template = '{"time": $EPOCH, "KEY": "a", "pm25": $PM}\n{"time": $EPOCH, "KEY": "b", "pm25": 99}'
    assert get_hourly_values(read_log(format_log(template.replace("KEY", key)))) == {
        "a": EXPECTED_HOURS,
        "b": dict.fromkeys(EXPECTED_HOURS, 99),
    }


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_reads_json_document(read_log, indent, is_wrapped):
    rows = [*map(json.loads, format_log('{"created_at": "$ZONED", "field4": "$PM"}').splitlines())]
    text = json.dumps({"channel": {"id": 1}, "feeds": rows} if is_wrapped else rows, indent=indent)
    assert get_hourly_values(read_log(text, columns=["pm25=field4"])) == {"data": EXPECTED_HOURS}


def test_batched_readings_keep_their_own_times(read_log):
    rows = format_log('{"ts": $EPOCH, "pm25": $PM}').splitlines()
    lines = (
        f'2024-03-14T0{index}:00:00Z air/roof {{"samples": [{", ".join(rows[index : index + 6])}]}}'
        for index in (0, 6)
    )
    assert get_hourly_values(read_log("\n".join(lines))) == {"air-roof": EXPECTED_HOURS}


def test_configured_source_takes_precedence(read_log, tmp_path):
    source = '[[sources]]\ntopic = "air/{device}"\nfields.pm25 = "dust"'
    config = load_config(write_file(tmp_path / "site.toml", source))
    history = read_log(format_log('$ZONED air/roof {"dust": $PM, "pm25": 1}'), config=config)
    assert get_hourly_values(history) == {"roof": EXPECTED_HOURS}


def test_truncated_line_of_compressed_log_is_reported(tmp_path):
    text = "\ufeff" + format_log('{"time": $EPOCH, "pm25": $PM}') + '{"time": 17103'
    (path := tmp_path / "data.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    history = read_sources(path)
    assert get_hourly_values(history) == {"data": EXPECTED_HOURS}
    assert "left out 1 messages" in history.warnings[0]


def test_table_with_json_column_is_not_a_log(read_log):
    text = "time,pm25,details\n" + format_log('$EPOCH,$PM,"{""fan"": 1}"')
    assert get_hourly_values(read_log(text)) == {"data": EXPECTED_HOURS}


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(1_710_316_800)
)
KEYS = st.sampled_from(["time", "pm25", "pm10", "id", "sensor", "topic", "payload", "temp", "", "*"])


@given(
    st.lists(
        st.dictionaries(KEYS, SCALARS | st.lists(st.dictionaries(KEYS, SCALARS), max_size=2)), max_size=4
    )
)
def test_arbitrary_messages_are_read_or_rejected(tmp_path_factory, messages):
    path = write_file(tmp_path_factory.getbasetemp() / "any.jsonl", "\n".join(map(json.dumps, messages)))
    with suppress(UserError):
        assert read_sources(path, timezone="UTC").raw.sensors
