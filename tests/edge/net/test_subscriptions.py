from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from hazecast_edge.net.subscriptions import Subscriptions, merge_filters

TOPICS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join)


@given(st.lists(TOPICS, unique=True, max_size=30), st.integers(0, 30))
def test_merged_filters_match_every_original_topic(topics, max_count):
    merged = merge_filters(topics, max_count)
    assert len(merged) <= len(topics)
    assert all(any(topic_matches_sub(topic_filter, topic) for topic_filter in merged) for topic in topics)
    assert len(topics) > max_count or merged == topics


def test_the_largest_set_is_merged_first_and_its_wildcard_survives_a_restart():
    required = ["site/updates/keys", "site/updates/release", *(f"tele/{index}/SENSOR" for index in range(20))]
    merged = merge_filters(required, 10)
    assert merged == ["site/updates/keys", "site/updates/release", "tele/+/SENSOR"]
    assert Subscriptions(required, previous_filters=merged).filters == merged
    assert Subscriptions(required, previous_filters=[]).filters == required
