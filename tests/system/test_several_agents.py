from contextlib import ExitStack

from tests.support.agents import connect_mqtt
from tests.support.traffic import Traffic, assert_complete, create_agent


def test_sites_with_the_same_sensor_names_share_a_broker_and_a_bucket(tmp_path, mosquitto, influxdb):
    tags = {"hazecast": "", "town": "town", "town/old mill": "town/old mill"}
    sites = [Traffic(2, 4, seed=10 * number, prefix=prefix) for number, prefix in enumerate(tags)]
    with ExitStack() as stack, connect_mqtt(mosquitto.url) as client:
        agents = [
            stack.enter_context(
                create_agent(tmp_path / str(site.seed), mosquitto.url, influxdb.url, "--prefix", site.prefix)
            )
            for site in sites
        ]
        for site in sites:
            site.publish(mosquitto.url)
        for site, agent in zip(sites, agents, strict=True):
            assert_complete(agent, influxdb, site, f"WHERE site = '{tags[site.prefix]}'")
        client.subscribe("#")
        topics = {message.topic for message in client.iter_messages(30, idle_timeout=0.5)}
    assert {f"{prefix}/forecasts/s{number}" for prefix in tags for number in (0, 1)} <= topics
    assert len([topic for topic in topics if topic.startswith("homeassistant/")]) >= 2 * len(sites)
    assert all(agent.read_log().count("Listening to") == 1 for agent in agents)
