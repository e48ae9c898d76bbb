"""Alerts from a real agent, through a real broker."""

import json
import socket

from hazecast_edge.data.times import HOUR
from hazecast_edge.storage.state import open_reader
from tests.support.agents import connect_mqtt, receive_message
from tests.support.sites import Site, get_current_hour


def read_mqtt_queue(site):
    with open_reader(site.state) as state:
        return state.values.alert_state["for_broker"]


def test_an_alert_is_sent_once_across_a_kill_despite_a_hanging_webhook(mosquitto, tmp_path):
    last_hour = get_current_hour() - HOUR
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server, connect_mqtt(mosquitto.url) as client:
        (tmp_path / "hook").write_text(f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/topic\n")
        client.subscribe("hazecast/alerts")
        with Site(tmp_path, mosquitto, '[answers.alerts]\nwebhook_file = "hook"') as site:
            site.publish_series({"roof": [60, 70, 80]}, last_hour - 50 * HOUR)
            raised = receive_message(client)
            site.wait_until(lambda: not read_mqtt_queue(site), "the acknowledgement to be committed")
            site.kill()
            site.start()
            site.publish_series({"roof": [70, 60, *[4, 5, 3] * 16]}, last_hour)
            cleared = receive_message(client)
            assert [json.loads(message.payload) for message in client.iter_messages(0.5)] == []
            unresponsive_server.settimeout(30)
            unresponsive_server.accept()[0].close()
    assert (raised["state"], raised["sensors"], cleared["state"]) == ("raised", ["roof"], "cleared")
    assert raised["message"].startswith("PM2.5 at roof was 60 µg/m³")
