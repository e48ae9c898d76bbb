import json
from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hazecast_edge.data.outlook import decode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import DAY, HOUR, format_time
from hazecast_trainer.demo import replay
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.commands import hazecast
from tests.support.history import write_file

SITE = simulate_site(days=20, sensor_count=4, gap_fraction=0.1)


def test_each_hour_follows_exactly_the_outlooks_that_a_backtest_would_use():
    outlooks = [replace(outlook, issued=outlook.issued + 1200) for outlook in SITE.outlooks]
    issued = []
    for message in replay.iter_messages(
        SITE.table.slice_hours(SITE.table.start + 18 * DAY, SITE.table.end), outlooks, "a"
    ):
        if message.is_outlook:
            issued.append(decode_outlook(message.payload, QUANTITIES).issued)
        else:
            expected = [outlook.issued for outlook in outlooks if outlook.issued <= message.hour]
            assert issued == expected
    assert issued == [outlook.issued for outlook in outlooks]


def test_sensor_name_is_escaped_to_one_topic_level():
    table = replace(SITE.table, sensors=("a/b", "#", "+", "ż"))
    topics = {message.topic for message in replay.iter_messages(table, [], "p")}
    assert topics == {f"p/readings/{name}" for name in ("a%2Fb", "%23", "%2B", "ż")}


class SlowAgent:
    """A fake MQTT client whose agent drains its queue only while the replay waits.

    After its first forecast, it needs `delay` seconds for each further one.
    """

    def __init__(self, delay):
        self.delay = delay
        self.queue, self.max_queue_length, self.hour = deque(), 0, 0

    def subscribe(self, _):
        pass

    def iter_messages(self, _seconds, idle_timeout):
        self.max_queue_length = max(self.max_queue_length, len(self.queue))
        if self.hour and idle_timeout < self.delay:
            return
        yield SimpleNamespace(retain=False, payload=b"")  # a cleared retained forecast
        while self.queue:
            if (hour := self.queue.popleft().hour) > self.hour:
                self.hour = hour
                yield SimpleNamespace(retain=False, payload=json.dumps({"origin": format_time(hour - HOUR)}))


@pytest.mark.parametrize("delay", [0, 5])
def test_flow_control_bounds_the_queue_of_a_slow_agent(delay):
    agent, messages = SlowAgent(delay), list(replay.iter_messages(SITE.table, [], "p"))
    sent_count = 0
    for message in replay.FlowController(agent, "p", sensor_count=4).throttle_messages(messages):
        agent.queue.append(message)
        sent_count += 1
    assert sent_count == len(messages) > 3 * replay.FlowController.MAX_IN_FLIGHT
    assert 0 < agent.max_queue_length <= replay.FlowController.MAX_IN_FLIGHT


def test_rate_limit_holds_and_a_stall_causes_no_burst(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(replay, "time", clock)
    times = []
    for count in replay.limit_rate(range(6), per_second=2):
        times.append(round(clock.now, 3))
        clock.now += 60 * (count == 2)
    assert times == [0, 0.5, 1, 61, 61.4, 61.9]


def test_replay_requires_an_explicit_broker(tmp_path):
    path = write_file(tmp_path / "h.csv", "time,pm25\n2024-03-13T08:00Z,5")
    # The outlook file is invalid, so the command cannot connect even if the guard is missing.
    assert "--broker URL" in hazecast("replay", path, "--outlook", path, status=2)
