import pytest

from hazecast_edge.data.times import HOUR
from hazecast_edge.storage.weather_status import describe_weather
from tests.support.clocks import NOON
from tests.support.commands import hazecast_edge


@pytest.mark.parametrize(
    ("usage", "issued", "expected"),
    [
        (None, None, "not in use. To use it, give `latitude` and `longitude`"),
        (None, NOON + HOUR, "applies from the next forecast"),
        ({"in_use": False}, NOON - 37 * HOUR, "is over 36 hours old"),
        ({"in_use": False}, NOON, "no outlook with weather for its hours"),
        ({"in_use": False, "is_supported": False}, NOON + HOUR, "trained without an outlook"),
        ({"in_use": True, "learned_days": 0}, NOON, "in use; no day"),
        ({"in_use": True, "learned_days": 1_001}, NOON, "learned from 1,001 days"),
    ],
)
def test_summary_gives_the_usage_or_the_reason(host, usage, issued, expected):
    host.state.values.closed_hour = NOON
    host.state.values.write_json("weather", usage)
    assert expected in describe_weather(host.state.values, issued)["summary"]


def test_status_command_prints_the_summary_and_the_attribution(host, tmp_path):
    host.start_service()
    output = hazecast_edge("status", "--state", tmp_path)
    assert "Weather is not in use yet" in output
    assert "Weather data by Open-Meteo.com" in output
