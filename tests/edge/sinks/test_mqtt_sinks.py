import pytest

from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.health import Health
from hazecast_edge.storage.state import open_writer
from tests.support.forecasts import make_forecast_batch
from tests.support.service_host import FakeServiceHost


@pytest.fixture
def host(tmp_path):
    with open_writer(tmp_path) as state:
        yield FakeServiceHost(state)


def test_health_is_published_on_change_and_stale_forecast_is_withdrawn(host):
    host.start_services().close_hour(a=10, b=10)
    for _ in range(2):
        host.close_hour(a=10)
    assert all(host.list_payloads("hazecast/forecasts/b"))
    host.close_hour(a=10)
    assert host.published.count(("hazecast/forecasts/b", b"", True)) == 1
    assert [health["health"] for health in host.list_payloads("hazecast/health/a")] == ["ok"]
    ok, stale = host.list_payloads("hazecast/health/b")
    assert (ok["broken"], ok["scale"], stale["broken"], stale["reason"]) == (
        False,
        "raw",
        True,
        Health.STALE.reason,
    )
    host.notify_forecast(make_forecast_batch({"b": 10}, origin=host.closed_hour + HOUR, provisional=True))
    assert host.list_payloads("hazecast/health/b")[-1]["health"] == "ok"


def test_discovery_is_limited_to_max_sensors_and_repeated_per_connection(host):
    def pop_announced_names():
        payloads, host.published[:] = host.list_payloads("homeassistant/"), []
        return [config and config["device"]["name"] for config in payloads]

    host.start_services(answers={"home_assistant": {"max_sensors": 2}})
    host.close_hour(b=10)
    host.close_hour(a=10, c=10, b=10)
    assert pop_announced_names() == ["Hazecast b", "Hazecast a"]
    host.notify_services("on_connect")
    host.close_hour(c=10, a=10, b=10)
    assert pop_announced_names() == ["Hazecast a", "Hazecast b"]
    host.start_services(answers={"home_assistant": {"max_sensors": 0}}).close_hour(a=10)
    assert pop_announced_names() == [b"", b""]


def test_sensor_without_a_forecast_is_announced(host):
    host.start_services().send_readings([231], quantity="o3")
    assert [config["device"]["name"] for config in host.list_payloads("homeassistant/")] == ["Hazecast roof"]
