"""The real agent and its services in this process, with a fake clock and a fake broker."""

import json
import math
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import msgspec

from hazecast_edge.agent import loop
from hazecast_edge.agent.forecast_jobs import ForecastJobs
from hazecast_edge.agent.supervisor import SERVICES
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, MINUTE, format_time
from hazecast_edge.inference.model_file import Model
from hazecast_edge.storage.state import open_reader, open_writer
from hazecast_edge.storage.status import describe_state
from tests.support.clocks import NOON, FakeClock
from tests.support.models import build_tiny_model

_STEPS_AFTER_DELIVERY = (1, 3, 21)  # seconds; enough for the agent's ticks and its commit
_MAX_STEP = 10 * MINUTE


class Message(NamedTuple):
    """Times are true times. `timestamp` is None for a sensor without a clock."""

    arrival: float
    sensor: str
    timestamp: int | None
    values: dict


class Publication(NamedTuple):
    time: float
    topic: str
    content: dict | None


def stream_readings(sensor, hours, interval=20 * MINUTE, clock_error=0, batch_interval=None, get_pm25=None):
    """Return a sensor's messages over range(*`hours`) from NOON. Batches arrive 21 minutes past the hour."""
    messages = []
    for time in range(NOON + hours[0] * HOUR + MINUTE, NOON + hours[1] * HOUR, interval):
        arrival = time + (NOON + 21 * MINUTE - time) % batch_interval if batch_interval else time
        pm25 = get_pm25(time) if get_pm25 else get_clean_pm25(time)
        messages.append(
            Message(arrival, sensor, None if clock_error is None else time + clock_error, {"pm25": pm25})
        )
    return messages


def get_clean_pm25(time):
    """Return a value that identifies the hour, within a day."""
    return 3 + (time - NOON) // HOUR % 24 / 4


class SimulatedCrashError(BaseException):
    pass


class SimulatedSite:
    """`time` is the true time. The device's wall clock is `wall_error` seconds ahead of it."""

    def __init__(self, directory, is_synchronized=None, wall_error=0, **settings):
        directory.mkdir(exist_ok=True)
        self.directory, self.is_synchronized, self.wall_error = directory, is_synchronized, wall_error
        self.settings = {"timezone": "UTC", "provisional": False, "web": {"listen": "off"}} | settings
        self.time, self.published = NOON, []
        self.queue, self.unacknowledged = deque(), []
        self.in_flight = []  # publications that the broker has not received yet

    def send(self, *streams):
        """Queue the messages of `streams` for delivery at their arrival times."""
        messages = [*self.queue, *(message for stream in streams for message in stream)]
        self.queue = deque(sorted(messages, key=lambda message: message.arrival))

    def run_until(self, hours, should_crash=False):
        """Run a new agent until `hours` after NOON. A crash loses all that is uncommitted or in flight."""
        config = msgspec.convert(self.settings, Config)
        config.state = self.directory
        self._clock = FakeClock(self.time + self.wall_error, self.is_synchronized)
        self._clock.monotonic_seconds = self.time - NOON + 100
        self._end_time, self._should_crash, self._steps = NOON + hours * HOUR, should_crash, []
        with (
            patch.multiple(loop, MqttSession=self._create_session, poll_sessions=self._poll_sessions),
            open_writer(self.directory) as state,
        ):
            state.db.execute("PRAGMA synchronous = OFF")
            self.agent = loop.Agent(config, state, Model(build_tiny_model()), self._clock)
            try:
                self.agent.run(SERVICES)
            except SimulatedCrashError:
                self.in_flight.clear()
        self._flush_publications()
        self.queue.extendleft(reversed(self.unacknowledged))
        self.unacknowledged.clear()
        return self

    def wait_until(self, hours):
        """Let time pass while no agent runs."""
        self.time = NOON + hours * HOUR

    @contextmanager
    def open_state(self):
        with open_reader(self.directory) as state:
            yield state

    def get_status(self):
        with self.open_state() as state, patch("time.time", lambda: self.time + self.wall_error):
            return describe_state(state)

    def read_hours(self, sensor):
        """Return the sensor's raw PM2.5, by hours since NOON."""
        with self.open_state() as state:
            row = state.sensors.ids[sensor]
            means = {
                (hour - NOON) // HOUR: state.hours.read_range("raw", hour, hour + HOUR).get_column("pm25")[
                    row, 0
                ]
                for hour in state.hours.list_hours()
            }
        return {hour: float(mean) for hour, mean in means.items() if not math.isnan(mean)}

    def list_origins(self, sensor):
        """Return the origins of the sensor's stored forecasts, in hours since NOON."""
        with self.open_state() as state:
            batches = state.forecasts.iter_batches()
            return [(batch.origin - NOON) // HOUR for batch in batches if sensor in batch.sensors]

    def list_published(self, subtopic):
        return [item for item in self.published if item.topic == f"hazecast/{subtopic}"]

    def on_delivery(self, message):
        """Handle the delivery of `message` to the agent. For subclasses."""

    def on_idle(self):
        """Handle a moment at which the agent has processed and committed every delivery. For subclasses."""

    def _create_session(self, _owner, broker, _client_id, router, *_):
        def publish(topic, payload, _retain, _qos):
            if session.connected_at is None:
                return None
            receipt = SimpleNamespace(rc=0, is_published=lambda: False)
            self.in_flight.append(
                (Publication(self.time, topic, json.loads(payload) if payload else None), receipt)
            )
            return receipt

        session = SimpleNamespace(
            broker=broker,
            router=router,
            filters=router.filters,
            connected_at=None,
            is_sending=False,
            is_window_full=False,
            publish=publish,
            acknowledge_messages=self.unacknowledged.clear,
            **dict.fromkeys(("close", "keep_connected", "write_socket"), lambda: None),
        )
        return session

    def _flush_publications(self):
        for publication, receipt in self.in_flight:
            self.published.append(publication)
            receipt.is_published = lambda: True
        self.in_flight.clear()

    def _poll_sessions(self, sessions, callbacks, timeout):
        """Connect, deliver the messages that are due, or else advance the time."""
        session = sessions[0]
        if self.time >= self._end_time and self._should_crash:
            raise SimulatedCrashError
        self._flush_publications()
        if session.connected_at is None:
            if not self._steps:  # the agent runs for a moment before it connects
                self._steps = [*_STEPS_AFTER_DELIVERY]
                return []
            session.connected_at = self._clock.monotonic()
            self.agent.on_session_change(session, None)
        elif timeout and self.time >= self._end_time:
            self.agent.stop()
        elif timeout and not self._is_message_due():
            if not self._steps:
                self.on_idle()
            next_time = min(self.queue[0].arrival if self.queue else math.inf, self._end_time)
            seconds = min(self._steps.pop(0) if self._steps else _MAX_STEP, next_time - self.time)
            self.time += seconds
            self._clock.advance(seconds)
        if not self._is_message_due():
            return []
        while self._is_message_due():
            self.unacknowledged.append(message := self.queue.popleft())
            self.on_delivery(message)
            timestamp = {} if message.timestamp is None else {"time": format_time(message.timestamp)}
            payload, topic = (
                json.dumps(timestamp | message.values).encode(),
                f"hazecast/readings/{message.sensor}",
            )
            session.router.route_message(SimpleNamespace(topic=topic, payload=payload, retain=False, qos=1))
        self._steps = [*_STEPS_AFTER_DELIVERY]
        return [session]

    def _is_message_due(self):
        return bool(self.queue) and self.queue[0].arrival <= self.time


def call_between_steps(monkeypatch, job_name, callback):
    """Make the method `job_name` of ForecastJobs call `callback` with its arguments at each yield."""
    job = getattr(ForecastJobs, job_name)

    def run_job(jobs, *arguments):
        for _ in job(jobs, *arguments):
            callback(*arguments)
            yield

    monkeypatch.setattr(ForecastJobs, job_name, run_job)
