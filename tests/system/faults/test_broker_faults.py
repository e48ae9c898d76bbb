import time

import pytest

from hazecast_edge.net.mqtt_client import KEEPALIVE_SECONDS
from tests.support.agents import connect_mqtt, receive_message
from tests.support.proxy import Proxy
from tests.support.shifted_agent import ClockController
from tests.support.traffic import Traffic, assert_matches_reference, create_agent

TRAFFIC = Traffic()
HALFWAY_INDEX = TRAFFIC.get_closing_messages(0, 6).stop


def test_a_broker_restart_loses_nothing(agent, mosquitto, influxdb):
    with agent:
        TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX + 5))  # the last few stay unacknowledged
        mosquitto.stop()
        agent.wait_until(lambda: f"broker {mosquitto.url}" in agent.get_status()["alarms"], "the alarm")
        mosquitto.start()
        TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX + 5, TRAFFIC.message_count))
        assert_matches_reference(agent, influxdb, TRAFFIC)
        agent.wait_for_status(alarms={})


def test_the_agent_resubscribes_and_republishes_after_the_broker_loses_its_state(agent, mosquitto, influxdb):
    with agent:
        TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX))
        agent.wait_for_status(closed_hour=TRAFFIC.format_hour(5))
        mosquitto.stop(kill=True)
        assert not (mosquitto.directory / "mosquitto.db").exists()
        mosquitto.start()
        with connect_mqtt(mosquitto.url) as client:
            client.subscribe("hazecast/forecasts/s1")
            assert receive_message(client)["origin"] >= TRAFFIC.format_hour(5)
        TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX, TRAFFIC.message_count))
        assert_matches_reference(agent, influxdb, TRAFFIC)


def test_a_half_open_connection_is_replaced(tmp_path, mosquitto, influxdb, is_full_size):
    """At full size it waits for the keep-alive in real time."""
    with Proxy(mosquitto.port) as proxy:
        agent = create_agent(tmp_path, f"mqtt://127.0.0.1:{proxy.port}", influxdb.url)
        clocks = ClockController(agent, time.time())
        with agent:
            TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX + 5))
            agent.wait_for_status(closed_hour=TRAFFIC.format_hour(5))
            proxy.drop_traffic()
            silent_since = clocks.get_time()
            TRAFFIC.publish(mosquitto.url, range(HALFWAY_INDEX + 5, TRAFFIC.message_count))
            while "Lost the broker" not in agent.read_log():
                assert clocks.get_time() - silent_since < (3 if is_full_size else 10) * KEEPALIVE_SECONDS
                clocks.advance(0 if is_full_size else KEEPALIVE_SECONDS / 6)
                time.sleep(0.1)
            print(f"detected after {clocks.get_time() - silent_since:.0f} s")
            assert_matches_reference(agent, influxdb, TRAFFIC)
        assert proxy.connection_count == 2


@pytest.mark.timeout(900)
@pytest.mark.parametrize("order", ["by time", "sensor by sensor"])
def test_a_three_day_backlog_is_processed_with_no_late_readings(
    agent, mosquitto, influxdb, is_full_size, order
):
    traffic = Traffic(50, 73, 60) if is_full_size else Traffic(3, 73, 6)
    backlog = traffic.get_closing_messages(1, 73)
    with agent:
        traffic.publish(mosquitto.url, traffic.get_closing_messages(0, 1))
        agent.wait_for_status(closed_hour=traffic.format_hour(0))
        agent.stop()
        traffic.publish(
            mosquitto.url,
            sorted(backlog, key=lambda index: index if order == "by time" else index % traffic.sensors),
        )
        agent.start()
        assert_matches_reference(agent, influxdb, traffic)
        assert agent.get_status()["readings_late"] == 0
