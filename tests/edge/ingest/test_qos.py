from hazecast_edge.ingest.qos import QosMonitor
from hazecast_edge.ingest.routes import build_routes
from tests.support.screening import parse_config


def test_lorawan_source_at_qos_0_is_logged_once(caplog):
    config = parse_config('[[sources]]\npreset = "things-stack"\ndevices = ["a", "b"]')
    monitor = QosMonitor(build_routes(config))
    monitor.record_message("hazecast/readings/porch")
    assert not caplog.text
    for device in "aba":
        monitor.record_message(f"v3/town@ttn/devices/{device}/up")
    assert caplog.text.count("QoS 0") == 1
