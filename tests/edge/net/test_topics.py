import pytest

from hazecast_edge.net.topics import Topics


def test_sensor_name_is_escaped_to_one_level():
    topics = Topics("town/north")
    assert topics.format_forecasts_topic("a/#") == "town/north/forecasts/a%2F%23"
    assert topics.is_readings_topic(topics.format_readings_topic("a/#"))


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("town/north/alerts", True),
        ("town/north/forecasts/roof", True),
        ("town/north/readings/alerts", False),
        ("town/northern/alerts", False),
        ("alerts/roof", False),
    ],
)
def test_only_non_reading_topics_under_the_prefix_are_reserved(topic, expected):
    assert Topics("town/north").is_reserved(topic) is expected
