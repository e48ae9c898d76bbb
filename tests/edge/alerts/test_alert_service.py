import json
from types import SimpleNamespace

import pytest

from hazecast_edge.alerts.alert_service import MAX_QUEUED_ALERTS
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import DAY
from hazecast_edge.net.http_server import HttpRequestHandler, HttpServer
from hazecast_edge.storage.state import open_writer
from tests.support.service_host import FakeServiceHost


@pytest.fixture
def host(tmp_path):
    with open_writer(tmp_path) as state:
        yield FakeServiceHost(state)


@pytest.fixture
def webhook(monkeypatch):
    """Serve a webhook that responds with each of `statuses` in turn, then with 200, and echoes the path."""
    webhook = SimpleNamespace(statuses=[], posts=[])

    class WebhookHandler(HttpRequestHandler):
        def do_POST(self):  # noqa: N802
            webhook.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_reply(webhook.statuses.pop(0) if webhook.statuses else 200, self.path.encode(), {})

    server = HttpServer(("127.0.0.1", 0), WebhookHandler)
    server.start()
    monkeypatch.setenv("HAZECAST_WEBHOOK_URL", f"http://127.0.0.1:{server.server_address[1]}/secret-topic")
    yield webhook
    server.stop()


@pytest.mark.parametrize("restart", [False, True])
def test_silence_of_the_only_sensor_raises_a_fault_alert_and_clears_nothing(host, restart):
    host.start_services().close_hour(a=90)
    host.advance_minutes(1)
    if restart:
        host.start_services()
    host.advance_minutes(174)
    assert host.list_payloads("hazecast/forecasts/a")[-1]
    host.advance_minutes(24 * 60)
    assert host.list_payloads("hazecast/forecasts/a")[-1] == b""
    assert host.list_payloads("hazecast/health/a")[-1]["health"] == "stale"
    transitions = [(alert["kind"], alert["state"]) for alert in host.list_payloads("hazecast/alerts")]
    assert transitions == [("air", "raised"), ("sensor", "raised")]


def test_queued_alert_survives_a_restart_and_is_published_once(host):
    host.is_connected = False
    host.start_services().close_hour(a=90)
    host.is_connected = True
    for _ in range(2):
        host.start_services().advance_minutes(2)
        host.close_hour(a=90)
    assert len(host.list_payloads("hazecast/alerts")) == 1


def test_unacknowledged_alert_is_republished_after_reconnecting(host):
    host.is_acknowledging = False
    host.start_services().close_hour(a=90)
    host.is_acknowledging = True
    for _ in range(3):
        host.notify_services("on_connect")
        host.advance_minutes(1)
    assert len(host.list_payloads("hazecast/alerts")) == 2


def test_alert_queue_is_bounded_and_counts_drops(host):
    host.is_connected = False
    host.start_services(sensors={f"s{n}": {"group": str(n)} for n in range(MAX_QUEUED_ALERTS + 5)})
    host.close_hour(**{f"s{n}": 90 for n in range(MAX_QUEUED_ALERTS)})
    host.close_hour(**{f"s{n}": 90 for n in range(MAX_QUEUED_ALERTS + 5)})
    assert len(host.state.values.alert_state["for_broker"]) == MAX_QUEUED_ALERTS
    assert host.state.counters.get_totals()["alerts_dropped"] == 5


def test_webhook_is_retried_until_it_succeeds(host, webhook):
    webhook.statuses += [503, 404]
    host.start_services().close_hour(**{"<!channel> & co": 90})
    host.run_webhook_attempt()
    assert "HTTP 503" in host.alarms["webhook"]
    assert "secret-topic" not in host.alarms["webhook"]
    host.start_services().run_webhook_attempt()
    host.run_webhook_attempt()
    assert (host.alarms["webhook"], host.start_services().state.values.alert_state["for_webhook"]) == (
        None,
        [],
    )
    headers, body = webhook.posts[-1]
    assert json.loads(body)["text"].startswith("Poor air\nPM2.5 at &lt;!channel&gt; &amp; co should reach 90")
    assert json.loads(body)["message"].startswith("PM2.5 at <!channel> & co")
    assert (headers["X-Template"], headers["X-Message"]) == ("yes", "{{.message}}")


def test_rejected_alert_does_not_block_the_webhook_queue(host, webhook):
    webhook.statuses.append(400)
    long_names = {"空" * 127 + str(n): 90 for n in range(9)}
    host.start_services(sensors={"b": {"group": "port"}}).close_hour(**long_names, b=90)
    host.run_webhook_attempt()
    host.run_webhook_attempt()
    assert [json.loads(body)["group"] for _, body in webhook.posts] == ["", "port"]
    assert 1200 < len(json.loads(webhook.posts[0][1])["message"].encode()) <= 4096


def test_invalid_webhook_url_fails_at_startup_without_being_shown(host, monkeypatch):
    monkeypatch.setenv("HAZECAST_WEBHOOK_URL", "ntfy.example/secret-topic")
    with pytest.raises(UserError, match="HAZECAST_WEBHOOK_URL should hold one URL") as error:
        host.start_services()
    assert "secret-topic" not in str(error.value)


@pytest.mark.parametrize("restart", [False, True])
def test_a_sensor_that_became_dormant_between_two_checks_is_reported(host, restart):
    host.start_services().close_hour(a=5)
    host.advance_minutes(30)
    host.clock.advance(30 * DAY)
    if restart:
        host.start_services()
    host.advance_minutes(30)
    assert host.list_payloads("hazecast/health/a")[-1]["health"] == "stale"
    assert [alert["kind"] for alert in host.list_payloads("hazecast/alerts")] == ["sensor"]
