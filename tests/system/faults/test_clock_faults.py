"""Clock faults. The agent's clocks are shifted inside its process; the system clock is never changed."""

import pytest

from hazecast_edge.data.times import DAY, HOUR, MINUTE, format_time
from tests.support.agents import connect_mqtt, receive_message, send_reading
from tests.support.shifted_agent import ClockController
from tests.support.traffic import START, Traffic, assert_complete, create_agent, query_measurements


class Site:
    """Sensors that report at ten past each hour. `time` is the true time."""

    def __init__(self, agent, client, influxdb):
        self.agent, self.client, self.influxdb, self.time = agent, client, influxdb, START + 10 * MINUTE
        self.clocks, self.sent_count = ClockController(agent, self.time), 0

    def send_readings(self, **clock_errors):
        """Send a reading for each sensor. `clock_errors` are seconds, or None for no clock."""
        for sensor, clock_error in clock_errors.items():
            send_reading(
                self.client,
                sensor,
                None if clock_error is None else self.time + clock_error,
                pm25=get_pm25_at(self.time),
            )
            self.sent_count += 1
            self.wait_for_commit(lambda status: status["readings_accepted"] == self.sent_count)

    def wait_for_commit(self, predicate):
        def advance_and_check():
            self.clocks.advance(5)  # towards the next commit
            self.time += 5
            return predicate(self.agent.get_status())

        self.agent.wait_until(advance_and_check)

    def advance_time(self, seconds):
        self.clocks.advance(seconds)
        self.time += seconds

    def run_hours(self, hours, **clock_errors):
        for _ in range(hours):
            self.send_readings(**clock_errors)
            self.advance_time(HOUR - (self.time - 10 * MINUTE) % HOUR)

    def get_correct_hours(self, sensor, closed):
        """Return the hours since START for which InfluxDB has the correct value and a forecast."""
        hour = format_time(START + closed * HOUR)
        self.wait_for_commit(lambda status: (status["closed_hour"], status["outbox_pending"]) == (hour, 0))
        measurements = query_measurements(self.influxdb, f"WHERE sensor = '{sensor}'")
        correct_times = {
            row["time"] for row in measurements["observation"] if row["pm25"] == get_pm25_at(row["time"])
        }
        return sorted(
            (time - START) // HOUR
            for time in correct_times & {row["origin"] for row in measurements["forecast"]}
        )


def get_pm25_at(time):
    return 10 + (time - START) // HOUR


@pytest.fixture
def site(agent, mosquitto, influxdb):
    with connect_mqtt(mosquitto.url) as client:
        yield Site(agent, client, influxdb)


def test_the_agent_recovers_from_a_clock_step_of_a_year_and_back(site):
    with site.agent:
        site.run_hours(3, roof=None)
        site.clocks.set_time(site.time + 365 * DAY)
        site.run_hours(2, roof=None)
        # A running close delays the check of the clock, and simulated hours pass faster than a close.
        site.wait_for_commit(lambda status: (status["closed_hour"] or "") > format_time(site.time))
        site.clocks.set_time(site.time, is_synchronized=True)
        site.wait_for_commit(lambda status: status["closed_hour"] < format_time(site.time))
        site.run_hours(3, roof=None)
        assert site.get_correct_hours("roof", closed=7) == [0, 1, 2, 5, 6, 7]


def test_a_backward_clock_step_defers_readings_until_it_is_corrected(site):
    with site.agent:
        site.run_hours(2, roof=None, yard=0)
        site.clocks.set_time(site.time - 3 * DAY)
        site.wait_for_commit(lambda status: "behind" in status["alarms"].get("clock", ""))
        site.send_readings(roof=None, yard=0)
        assert site.agent.get_status()["readings_held"] == 1
        site.clocks.set_time(site.time)
        site.wait_for_commit(lambda status: not status["alarms"])
        site.advance_time(HOUR)
        site.run_hours(1, roof=None, yard=0)
        assert (
            site.get_correct_hours("roof", closed=3)
            == site.get_correct_hours("yard", closed=3)
            == [0, 1, 2, 3]
        )


@pytest.mark.parametrize("boot_time", [0, START + HOUR + 50 * MINUTE], ids=["1970", "when it lost power"])
def test_readings_are_dated_correctly_after_booting_with_a_past_time(site, boot_time):
    with site.agent:
        site.run_hours(2, roof=None, yard=0)
        site.get_correct_hours("roof", closed=1)
        site.agent.kill()
        site.advance_time(2 * HOUR)
        site.clocks.set_time(boot_time, is_synchronized=False)
        site.agent.start()
        site.send_readings(roof=None, yard=0)
        assert "clock" in site.agent.get_status()["alarms"]
        site.advance_time(5 * MINUTE)
        site.clocks.set_time(site.time, is_synchronized=True)
        site.wait_for_commit(lambda status: not status["readings_held"])
        site.advance_time(HOUR)
        assert (
            site.get_correct_hours("roof", closed=4) == site.get_correct_hours("yard", closed=4) == [0, 1, 4]
        )


def test_wrong_sensor_clocks_do_not_affect_other_sensors(site):
    with site.agent:
        site.run_hours(3, yard=0, ahead=8 * HOUR, unset=-START, behind=-400 * DAY)
        for sensor in ("yard", "ahead", "unset"):
            assert site.get_correct_hours(sensor, closed=2) == [0, 1, 2]
        assert site.agent.get_status()["readings_redated"] == 6


def test_a_fast_sensor_clock_does_not_affect_others_while_unsynchronized(site):
    with site.agent:
        site.run_hours(1, ahead=8 * HOUR, roof=0, yard=0)
        site.agent.stop()
        site.clocks.set_time(site.time, is_synchronized=False)
        site.agent.start()
        site.run_hours(4, ahead=8 * HOUR, roof=0, yard=0)
        site.send_readings(ahead=8 * HOUR, roof=0, yard=0)
        site.advance_time(20 * MINUTE)
        for sensor in ("roof", "yard", "ahead"):
            assert site.get_correct_hours(sensor, closed=4) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("start", "day", "hour_count"), [(1_743_282_000, "2025-03-30", 23), (1_761_422_400, "2025-10-26", 25)]
)
def test_daylight_saving_changes_the_day_length_but_no_hour(
    tmp_path, mosquitto, influxdb, start, day, hour_count
):
    """`start` is 22:00 in Warsaw on the day before each transition."""
    traffic, days = Traffic(1, 29, 2, start), {}
    agent = create_agent(tmp_path, mosquitto.url, influxdb.url, "--timezone", "Europe/Warsaw")
    with agent, connect_mqtt(mosquitto.url) as client:
        client.subscribe("hazecast/forecasts/s0")
        traffic.publish(mosquitto.url)
        while len(days) < traffic.hours:
            message = receive_message(client, lambda message: not message["provisional"])
            days[message["origin"]] = message["today"]["date"]
        assert_complete(agent, influxdb, traffic)
    # A forecast's "today" is that of its first lead.
    assert [origin for origin in days if days[origin] == day] == [
        traffic.format_hour(1 + n) for n in range(hour_count)
    ]


def test_a_flooding_sensor_affects_only_its_own_minute(agent, mosquitto, influxdb, is_full_size):
    traffic, flood_count = Traffic(3, 3, 60), 100_000 if is_full_size else 6500
    with agent, connect_mqtt(mosquitto.url) as client:
        traffic.publish(mosquitto.url, range(3 * 70))
        for number in range(flood_count):
            send_reading(client, "s0", START + 69 * MINUTE + (number + 1) / 2000, pm25=80)
        client.flush()
        traffic.publish(mosquitto.url, range(3 * 70, traffic.message_count))
        agent.wait_for_status(closed_hour=traffic.format_hour(2), outbox_pending=0)
        status = agent.get_status()
    assert (status["readings_accepted"], status["readings_rejected"]) == (
        traffic.message_count + 5999,
        flood_count - 5999,
    )
    assert agent.read_log().count("Rejected a message") <= 1 + flood_count // 50_000
    expected = traffic.values[60:120].copy()
    expected[9, 0] = 80
    hour = query_measurements(influxdb, f"WHERE time = {START + HOUR}s")["observation"]
    assert [row["pm25"] for row in hour] == pytest.approx(expected.mean(axis=0), abs=0.001)
