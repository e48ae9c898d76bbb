"""Wrong sensor clocks, with and without a reliable clock on the device."""

import pytest

from hazecast_edge.data.times import DAY, HOUR, MIN_VALID_TIME, MINUTE, parse_time, parse_zone
from hazecast_edge.ingest.device_clocks import _reinterpret_as_local
from tests.support.clocks import NOON
from tests.support.simulated_site import Message, SimulatedSite, get_clean_pm25, stream_readings

YEAR = 365 * DAY


def make_expected_hours(start, end):
    return {hour: get_clean_pm25(NOON + hour * HOUR) for hour in range(start, end)}


def get_clock_alarm(site):
    return site.get_status()["alarms"].get("sensor clocks")


@pytest.mark.parametrize("wall_error", [0, -3 * DAY, -NOON], ids=["correct", "behind", "1970"])
@pytest.mark.parametrize("first_hour", [0, 2])
def test_a_fast_clock_does_not_move_an_offline_site(tmp_path, wall_error, first_hour):
    site = SimulatedSite(tmp_path, is_synchronized=False, wall_error=wall_error)
    site.send(stream_readings("ahead", (first_hour, 6), clock_error=YEAR), stream_readings("roof", (0, 6)))
    site.run_until(6)
    assert site.read_hours("roof") == make_expected_hours(0, 5)
    assert site.read_hours("ahead") == make_expected_hours(first_hour, 5)
    assert site.list_origins("roof") == [*range(5)]
    assert "for ahead (365 days ahead)." in get_clock_alarm(site)


def test_a_fast_clock_does_not_move_sensors_without_a_clock(tmp_path):
    site = SimulatedSite(tmp_path, is_synchronized=False)
    site.send(
        stream_readings("roof", (0, 5), clock_error=None), stream_readings("ahead", (1, 5), clock_error=YEAR)
    )
    assert site.run_until(5).list_origins("roof") == [*range(4)]


def test_a_lone_sensor_expires_nothing_on_an_offline_site(tmp_path):
    """After a restart, its jump cannot be told from a device that was off for a year."""
    site = SimulatedSite(tmp_path, is_synchronized=False)
    site.send(stream_readings("roof", (0, 3)), stream_readings("roof", (3, 12), clock_error=YEAR))
    assert site.run_until(3).run_until(12).list_origins("roof")[:3] == [0, 1, 2]


def test_two_sensors_outvote_a_device_that_started_in_the_past(tmp_path):
    site = SimulatedSite(tmp_path, is_synchronized=False, wall_error=-3 * DAY)
    site.send(stream_readings("shed", (0, 6), clock_error=None))
    site.send(stream_readings("roof", (2, 6)), stream_readings("yard", (2, 6)))
    assert site.run_until(6).list_origins("roof")[-2:] == site.list_origins("shed")[-2:] == [3, 4]
    assert get_clock_alarm(site) is None


@pytest.mark.parametrize(
    ("reset_time", "misdated_hour_count"), [(0, 0), (MIN_VALID_TIME, 0), (NOON - 10 * YEAR, 1)]
)
def test_a_reset_clock_gets_the_arrival_time_and_an_alarm(tmp_path, reset_time, misdated_hour_count):
    site = SimulatedSite(tmp_path)
    clock_error = reset_time - NOON - 2 * HOUR
    site.send(
        stream_readings("roof", (0, 2), 10 * MINUTE),
        stream_readings("roof", (2, 5), 10 * MINUTE, clock_error),
    )
    hours = site.run_until(5).read_hours("roof")
    assert sum(hour < 0 for hour in hours) == misdated_hour_count
    assert site.list_origins("roof") == [*range(5)]
    assert "days behind" in get_clock_alarm(site)
    assert 'clock = "arrival"' in get_clock_alarm(site)


@pytest.mark.parametrize(
    ("hours", "description", "zone"),
    [
        (-5, "5 h behind", "-05:00"),
        (-1, "1 h behind", "-01:00"),
        (2, "2 h ahead", "+02:00"),
        (5.5, "5.5 h ahead", "+05:30"),
    ],
)
def test_local_time_sent_as_utc_is_reported_and_can_be_corrected(tmp_path, hours, description, zone):
    site = SimulatedSite(tmp_path)
    site.send(stream_readings("roof", (0, 8), 5 * MINUTE, int(hours * HOUR)))
    alarm = get_clock_alarm(site.run_until(1))
    assert f"roof ({description})" in alarm
    assert f'clock = "{zone}" under [sensors."roof"]' in alarm
    site.settings["sensors"] = {"roof": {"clock": zone}}
    site.wait_until(7)
    assert make_expected_hours(1, 7).items() <= site.run_until(7.5).read_hours("roof").items()
    assert get_clock_alarm(site) is None


def test_the_alarm_survives_a_restart_and_clears_once_the_clock_is_set(tmp_path):
    site = SimulatedSite(tmp_path)
    site.send(
        stream_readings("roof", (0, 2), 10 * MINUTE, -5 * HOUR), stream_readings("roof", (2, 3), 10 * MINUTE)
    )
    assert get_clock_alarm(site.run_until(1).run_until(1.1))
    assert get_clock_alarm(site.run_until(3)) is None


def test_ignored_timestamps_raise_no_alarm(tmp_path):
    site = SimulatedSite(tmp_path, sensors={"roof": {"clock": "arrival"}})
    site.send(stream_readings("roof", (0, 3), clock_error=-9 * DAY))
    assert site.run_until(3).read_hours("roof") == make_expected_hours(0, 3)
    assert get_clock_alarm(site) is None


def test_delayed_means_and_replayed_history_raise_no_alarm(tmp_path):
    site = SimulatedSite(tmp_path)
    site.send(
        [
            message._replace(timestamp=message.timestamp - 80 * MINUTE)
            for message in stream_readings("means", (0, 5), HOUR)
        ]
    )
    site.send(
        [
            Message(NOON + step * 10 * MINUTE, "replay", NOON - YEAR + step * HOUR, {"pm25": 5})
            for step in range(30)
        ]
    )
    status = site.run_until(5).get_status()
    assert (status["alarms"], status["readings_redated"]) == ({}, 0)


@pytest.mark.parametrize("true_time", ["2026-07-01T12:00Z", "2026-10-25T00:30Z", "2026-10-25T01:30Z"])
def test_a_named_zone_follows_daylight_saving_time(true_time):
    zone = parse_zone("Europe/Warsaw")
    time = parse_time(true_time, zone)
    sent_time = time + (1 if true_time.endswith("01:30Z") else 2) * HOUR
    assert _reinterpret_as_local(sent_time * 10**6, zone, time + 5) == time * 10**6
