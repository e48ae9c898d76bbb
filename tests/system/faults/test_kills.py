import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.traffic import Traffic, assert_matches_reference, create_agent


@pytest.mark.timeout(3600)
def test_kills_lose_nothing_and_count_nothing_twice(tmp_path, mosquitto, influxdb, is_full_size):
    agent = create_agent(tmp_path, mosquitto.url, influxdb.url, leads=range(1, 97))
    kill_count, traffic = (200, Traffic(50, 67, 60)) if is_full_size else (5, Traffic(5, 10, 60))
    generator, interrupted_count = random.Random(8), 0
    with agent, ThreadPoolExecutor(1) as executor:
        for kill_index, indices in enumerate(np.array_split(range(traffic.message_count), kill_count)):
            publishing = executor.submit(traffic.publish, mosquitto.url, indices.tolist())
            time.sleep(generator.uniform(0, 0.4 if is_full_size else 0.2))
            agent.kill()
            publishing.result()
            status = agent.get_status()
            interrupted_count += bool(status["readings_accepted"] <= indices[-1] or status["outbox_pending"])
            agent.start(wait=kill_index % 10 != 3)  # some kills hit the start-up
        assert_matches_reference(agent, influxdb, traffic)
        duplicate_count = agent.get_status()["readings_duplicate"]
    assert interrupted_count >= kill_count / 3, "the kills must interrupt work"
    assert "damaged" not in agent.read_log()
    print(
        f"{kill_count} kills, {interrupted_count} with work unfinished; "
        f"{traffic.message_count} readings, {duplicate_count} redelivered"
    )


def test_a_second_agent_on_the_same_state_exits_with_an_error(agent, mosquitto, influxdb):
    traffic = Traffic()
    with agent:
        traffic.publish(mosquitto.url, traffic.get_closing_messages(0, 6))
        second_agent = subprocess.run(agent.command, capture_output=True, text=True, timeout=60, check=False)
        assert second_agent.returncode == 1
        assert second_agent.stderr.startswith(f"Error: An agent is already running on {agent.state}.")
        traffic.publish(mosquitto.url, traffic.get_closing_messages(6, 12))
        assert_matches_reference(agent, influxdb, traffic)
    assert agent.read_log().count("Listening to") == 1
