from functools import partial
from pathlib import Path

import pytest

from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage import state
from tests.support.traffic import START, Traffic

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]


def has_caught_up(agent, hour):
    """Return whether `hour` is closed and sent. This is much cheaper to poll than the full status."""
    with state.open_reader(agent.state) as database:
        return database.values.closed_hour == hour and not database.outbox.count_pending()


def test_resources_stay_bounded_over_a_year_of_fifty_sensors(agent, mosquitto, influxdb):
    traffic, memory_mib, disk_mb = Traffic(50, 365 * 24, 1, START - 365 * DAY), {}, {}
    with agent:
        for day in range(5, 366, 5):
            traffic.publish(mosquitto.url, traffic.get_closing_messages(24 * (day - 5), 24 * day))
            agent.wait_until(
                partial(has_caught_up, agent, traffic.start + day * DAY - HOUR), timeout_seconds=900
            )
            page_count = Path(f"/proc/{agent.process.pid}/statm").read_text().split()[1]
            memory_mib[day] = int(page_count) * 4096 / 2**20
            disk_mb[day] = sum(file.stat().st_size for file in agent.state.iterdir()) / 1e6
            print(f"day {day}: {memory_mib[day]:.1f} MiB resident, {disk_mb[day]:.1f} MB on disk")
        status = agent.get_status()
        descriptor_count = len(list(Path(f"/proc/{agent.process.pid}/fd").iterdir()))

    assert status["readings_accepted"] == traffic.message_count
    assert influxdb.query("SELECT count(mean) FROM forecast")[0]["count"] == 3 * status["forecasts_issued"]
    assert status["forecasts_issued"] == 50 * 365 * 24
    assert max(memory_mib.values()) < 1.1 * max(memory_mib[day] for day in range(5, 61, 5))
    assert disk_mb[365] - disk_mb[100] < 15  # once forecasts expire, only the hours grow
    assert descriptor_count < 30
