"""InfluxDB faults. Responses that a real InfluxDB 1.6 cannot produce come from a fake that proxies it."""

import threading
from urllib.request import urlopen

import pytest

from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.sinks.influx.access_check import check_influx
from tests.support.fake_influx import FakeInflux
from tests.support.traffic import Traffic, assert_matches_reference, create_agent

TRAFFIC = Traffic()


def write_lines(influxdb, lines):
    urlopen(f"{influxdb.url}/write?db=air&precision=s", "\n".join(lines).encode(), timeout=60).close()


def wait_for_alarm(agent, phrase):
    agent.wait_until(
        lambda: phrase in agent.get_status()["alarms"].get("influx", ""), f"an alarm with {phrase!r}"
    )
    assert agent.get_status()["outbox_pending"]


@pytest.mark.timeout(900)
def test_a_week_long_outage_loses_nothing(agent, mosquitto, influxdb, is_full_size):
    traffic = Traffic(50 if is_full_size else 2, 1 + 7 * 24, 2)
    with agent:
        traffic.publish(mosquitto.url, traffic.get_closing_messages(0, 1))
        agent.wait_for_status(closed_hour=traffic.format_hour(0), outbox_pending=0)
        influxdb.stop()
        traffic.publish(mosquitto.url, traffic.get_closing_messages(1, traffic.hours))
        agent.wait_for_status(
            closed_hour=traffic.format_hour(traffic.hours - 1), outbox_pending=7 * 24 * (traffic.sensors + 1)
        )
        wait_for_alarm(agent, "Cannot reach InfluxDB")
        agent.kill()
        influxdb.start()
        agent.start()
        assert_matches_reference(agent, influxdb, traffic)


def test_a_slow_server_blocks_neither_ingestion_nor_shutdown(tmp_path, mosquitto, influxdb):
    unblocked = threading.Event()

    def respond_slowly(request):
        unblocked.wait(120)
        write_lines(influxdb, request.lines)

    with FakeInflux(respond_slowly) as proxy, create_agent(tmp_path, mosquitto.url, proxy.url) as agent:
        TRAFFIC.publish(mosquitto.url)
        agent.wait_for_status(
            readings_accepted=TRAFFIC.message_count, closed_hour=TRAFFIC.format_hour(11), outbox_pending=48
        )
        agent.wait_until(lambda: proxy.requests)
        agent.stop()
        unblocked.set()
        agent.start()
        assert_matches_reference(agent, influxdb, TRAFFIC)


def test_each_http_error_keeps_the_data_and_raises_an_alarm(tmp_path, mosquitto, influxdb):
    def store_without_response(request):
        write_lines(influxdb, request.lines)
        return 0, ""

    responders = {
        "500": lambda _: (500, "engine: cache maximum memory size exceeded"),
        "502": lambda _: (502, "<html>Bad Gateway</html>"),
        "503": lambda _: (503, "starting", {"Retry-After": "1"}),
        "429": lambda _: (429, "over quota", {"Retry-After": "1"}),
        "401": lambda _: (401, "unauthorized access"),
        "403": lambda _: (403, "insufficient permissions"),
        "400": lambda _: (400, "organization name not found"),
        "422": lambda _: (422, "failure writing points to database"),
        "Cannot reach": store_without_response,
    }

    def accept_small_batches(request):
        return (413, "too large") if len(request.lines) > 5 else write_lines(influxdb, request.lines)

    with FakeInflux() as proxy, create_agent(tmp_path, mosquitto.url, proxy.url) as agent:
        for hour, (phrase, proxy.respond) in enumerate(responders.items()):
            TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(hour, hour + 1))
            wait_for_alarm(agent, phrase)
            proxy.respond = accept_small_batches
            agent.wait_for_status(outbox_pending=0, alarms={})
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(len(responders), 12))
        assert_matches_reference(agent, influxdb, TRAFFIC)


def test_a_missing_database_and_a_field_type_conflict_lose_nothing(agent, mosquitto, influxdb):
    influxdb.query("DROP DATABASE air")
    with agent:
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(0, 6))
        wait_for_alarm(agent, "has no database or bucket 'air'")
        agent.stop()
        influxdb.query("CREATE DATABASE air")
        write_lines(influxdb, [f"observation,sensor=other pm25=12i {TRAFFIC.start}"])
        agent.start()
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(6, 12))
        wait_for_alarm(agent, "field type conflict")
        alarms = agent.get_status()["alarms"]
        settings = InfluxConfig(influxdb.url, "air")
        assert ("FAIL", f"The agent's latest alarm: {alarms['influx']}") in check_influx(
            settings, agent.state
        )
        agent.wait_for_status(
            closed_hour=TRAFFIC.format_hour(11), outbox_pending=12
        )  # the forecasts were written
        influxdb.query("DROP MEASUREMENT observation")
        assert_matches_reference(agent, influxdb, TRAFFIC)


def test_points_beyond_retention_are_counted_and_block_nothing(agent, mosquitto, influxdb):
    influxdb.query("ALTER RETENTION POLICY autogen ON air DURATION 30d SHARD DURATION 1d")
    with agent:
        TRAFFIC.publish(mosquitto.url)
        agent.wait_for_status(closed_hour=TRAFFIC.format_hour(11), outbox_pending=0)
        assert agent.get_status()["influx_refused"] == 12 * 3 * (len(agent.leads) + 2)
        assert "retention" in agent.get_status()["rejects"][0]["reason"]
