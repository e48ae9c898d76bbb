"""From a payload to the stored hours, without a broker."""

import json
import math

import pytest

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.times import DAY, HOUR, format_time
from hazecast_edge.ingest import ingestor
from hazecast_edge.ingest.decoders.native import create_native_decoder
from hazecast_edge.pipeline.aggregation import HourlyAggregator
from hazecast_edge.storage import reading_table
from hazecast_edge.storage.retention import prune_state
from hazecast_edge.storage.state import open_writer
from tests.support.clocks import NOON, FakeClock


class Device:
    """An ingestor and an aggregator on a real state, with a fake clock."""

    def __init__(self, state):
        self.state, self.clock, self.config = state, FakeClock(), Config()
        state.set_utc_offset(0, "the test")
        self.aggregator = HourlyAggregator(state, self.config, self.clock)
        self.ingestor = ingestor.ReadingIngestor(
            state, self.config, self.clock, self.aggregator, lambda _: None
        )
        self._decode = create_native_decoder(self.config.known_quantities)

    def send_payload(self, payload, sensor="a", retained=False):
        return self.ingestor.ingest_message(f"hazecast/readings/{sensor}", payload, self._decode, retained)

    def send_reading(self, time, sensor="a", retained=False, **values):
        timestamp = {} if time is None else {"time": format_time(time)}
        self.send_payload(json.dumps(timestamp | values).encode(), sensor, retained)

    def check_clocks(self):
        self.clock.check_synchronization()
        self.ingestor.check_clocks(has_clock_changed=True)

    def store_hour(self, hour):
        self.aggregator.begin_close(hour)
        self.aggregator.store_hour(run_steps(self.aggregator.screen_closing_hour(hour)))

    def close_hour(self, hour):
        self.store_hour(hour)
        run_steps(prune_state(self.state, self.config.keep, hour))
        self.aggregator.on_pruned()

    def get_counts(self):
        totals = self.state.counters.get_totals()
        return {name.removeprefix("readings_"): count for name, count in totals.items()}

    def list_reading_times(self):
        self.state.readings.flush_readings()
        return [time_us / 1e6 for (time_us,) in self.state.db.execute("SELECT DISTINCT time FROM readings")]

    def read_mean(self, hour, quantity="pm25"):
        run_steps(self.aggregator.late_readings.update_hours())
        return self.state.hours.read_range("screened", hour, hour + HOUR).get_column(quantity)[0, 0]


@pytest.fixture
def device(tmp_path):
    with open_writer(tmp_path) as state:
        yield Device(state)


def test_a_duplicate_is_neither_accepted_nor_rejected(device):
    device.send_reading(NOON - 60, pm25=5)
    device.send_reading(NOON - 60, pm25=9)
    device.send_reading(NOON - 60, humidity=50)
    assert device.get_counts() == {"accepted": 2, "duplicate": 1}


@pytest.mark.parametrize(
    "payload",
    [b"nope", b"\xff\xfe", b"[]", b"{}", b'{"pm25": -50}', b'{"pm25": 43521}', b'{"pm25": NaN}', b"[" * 9999],
)
def test_an_invalid_message_is_counted_and_recorded(device, payload):
    device.send_payload(payload)
    assert device.get_counts() == {"rejected": 1}
    assert device.state.rejects.list_newest(5)[0]["source"] == "hazecast/readings/a"
    assert device.state.sensors.list_names() == []


def test_an_out_of_range_value_is_dropped_and_the_others_are_stored(device):
    device.send_reading(NOON - 60, pm25=7, temperature=-147)
    device.close_hour(NOON - HOUR)
    assert device.get_counts() == {"accepted": 1}
    assert device.read_mean(NOON - HOUR) == 7
    assert "temperature is -147" in device.state.rejects.list_newest(1)[0]["reason"]


def test_the_reject_table_is_bounded_and_sanitized(device):
    for _ in range(1100):
        device.send_payload(b"\x1b[2Jnope")
    assert len(rejects := device.state.rejects.list_newest(2000)) == 1000
    assert "\x1b" not in rejects[0]["sample"]


@pytest.mark.parametrize("time", [86_400, NOON + 601])
def test_an_implausible_timestamp_is_replaced_by_the_arrival_time(device, time):
    device.send_reading(time, pm25=5)
    assert device.list_reading_times() == [NOON]
    assert device.get_counts() == {"accepted": 1, "redated": 1}


def test_a_redated_batch_keeps_its_intervals(device):
    readings = [Reading("a", seconds * 10**6, {"pm25": 5}) for seconds in (600, 1200, 1800)]
    device.ingestor.ingest_message("topic", b"", lambda *_: readings)
    assert device.list_reading_times() == [NOON - 1200, NOON - 600, NOON]


def test_a_retained_message_is_accepted_only_with_a_timestamp(device):
    device.send_reading(None, retained=True, pm25=5)
    device.send_reading(NOON - DAY, retained=True, pm25=5)
    assert device.get_counts() == {"ignored": 1, "accepted": 1}


def test_the_rate_limit_applies_to_a_flood_but_not_to_a_backlog(device, monkeypatch):
    monkeypatch.setattr(ingestor, "MAX_READINGS_PER_MINUTE", 5)
    for index in range(20):
        device.send_reading(NOON - 60 + index, "flood", pm25=5)
        device.send_reading(NOON - DAY + 60 * index, "backlog", pm25=5)
    assert device.get_counts() == {"accepted": 25, "rejected": 15}


def test_sensors_beyond_the_limit_are_rejected(device, monkeypatch):
    monkeypatch.setattr(ingestor, "MAX_SENSORS", 2)
    for name in ("a", "b", "c", "x" * 200):
        device.send_reading(NOON, name, pm25=5)
    assert device.state.sensors.list_names() == ["a", "b"]
    assert device.get_counts() == {"accepted": 2, "rejected": 2}


def test_a_late_reading_updates_its_closed_hour(device):
    device.send_reading(NOON - HOUR, pm25=10)
    device.close_hour(NOON - HOUR)
    device.send_reading(NOON - 60, pm25=20)
    assert device.read_mean(NOON - HOUR) == 15


def test_a_reading_older_than_the_retention_period_only_fills_gaps(device):
    old_hour = NOON - 30 * DAY
    for hour in (old_hour, *range(NOON - 7 * HOUR, NOON, HOUR)):
        device.send_reading(hour, pm25=10)
        device.close_hour(hour)
    assert old_hour not in device.list_reading_times()
    device.send_reading(old_hour, pm25=10)
    assert device.get_counts()["duplicate"] == 1
    for minute, humidity in enumerate((40, 60)):
        device.send_reading(old_hour + 60 * minute, pm25=99, humidity=humidity)
        run_steps(device.aggregator.late_readings.update_hours())
    assert (device.read_mean(old_hour), device.read_mean(old_hour, "humidity")) == (10, 50)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_partly_pruned_hour_keeps_its_mean(device, monkeypatch, restarts):
    monkeypatch.setattr(reading_table, "_STEP_ROWS", 1)
    old_hour = NOON - 30 * DAY
    for minute, pm25 in enumerate((10, 10, 40)):
        device.send_reading(old_hour + 60 * minute, pm25=pm25)
    for hour in (old_hour, *range(NOON - 7 * HOUR, NOON, HOUR)):
        device.send_reading(hour, pm25=10)
        device.store_hour(hour)
    next(prune_state(device.state, device.config.keep, NOON - HOUR))
    assert [time - old_hour for time in device.list_reading_times() if time < old_hour + HOUR] == [120]
    device.aggregator.on_pruned()
    device = Device(device.state) if restarts else device
    device.send_reading(old_hour + 180, pm25=99, humidity=50)
    assert (device.read_mean(old_hour), device.read_mean(old_hour, "humidity")) == (20, 50)


def test_readings_without_a_timestamp_wait_for_clock_synchronization(device):
    """After a power cut the clock restarts a day in the past, until NTP corrects it."""
    device.clock.now, device.clock.is_synchronized = NOON - DAY, False
    device.check_clocks()
    device.send_reading(None, pm25=5)
    device.send_reading(NOON - 5, "timestamped", pm25=5)
    device.clock.advance(120)
    device.ingestor.resolve_pending_readings()
    assert device.list_reading_times() == [NOON - 5]
    device.clock.now, device.clock.is_synchronized = NOON + 120, True
    device.check_clocks()
    device.ingestor.resolve_pending_readings()
    assert device.list_reading_times() == [NOON - 5, NOON]
    assert list(device.state.readings.iter_pending()) == []


def test_pending_readings_are_timestamped_after_the_synchronization_timeout(device):
    device.clock.is_synchronized = False
    device.check_clocks()
    device.send_reading(None, pm25=5)
    device.clock.advance(SYNCHRONIZATION_TIMEOUT)
    device.ingestor.resolve_pending_readings()
    assert device.list_reading_times() == [NOON]


def test_hours_closed_while_the_clock_was_ahead_are_reopened(device):
    device.clock.now = NOON + 365 * DAY
    device.send_reading(None, pm25=5)
    device.close_hour(device.clock.now)
    device.clock.now = NOON
    device.aggregator.rebuild_watermark()
    device.send_reading(None, pm25=6)
    assert "late" not in device.get_counts()
    assert math.isnan(device.read_mean(NOON))
    device.close_hour(NOON)
    assert device.read_mean(NOON) == 6


@pytest.mark.parametrize(
    ("payload", "sensor", "reason"),
    [
        (b'{"pm25": 2500}', "a", "outside 0 to 2000"),
        (b'{"pm25": 2500, "humidity": 50}', "a", "the other values were kept"),
        (b'{"pm25": 5}', "n" * 129, "longer than"),
        (b"{", "a", "not valid JSON"),
    ],
)
def test_rejection_reason_is_returned(device, payload, sensor, reason):
    assert reason in device.send_payload(payload, sensor)


@pytest.mark.parametrize("payload", [b'{"pm25": 5, "humidity": 101}', b'{"no2": 40}'])
def test_stored_pollutant_has_no_rejection_reason(device, payload):
    assert device.send_payload(payload) is None
    assert device.get_counts() == {"accepted": 1}
