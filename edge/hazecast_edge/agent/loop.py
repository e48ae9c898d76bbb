"""The agent's event loop. One thread owns the database: it ingests, runs jobs, commits, acknowledges."""

import logging
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

from paho.mqtt.client import MQTTMessageInfo

from hazecast_edge.agent.backlog_monitor import BacklogMonitor
from hazecast_edge.agent.callback_queue import CallbackQueue
from hazecast_edge.agent.forecast_jobs import ForecastJobs
from hazecast_edge.agent.identity import resolve_client_id, resolve_device_name, resolve_time_zone
from hazecast_edge.agent.open_inputs import OpenInputs
from hazecast_edge.agent.service_group import ServiceGroup, call_guarded
from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.times import MINUTE
from hazecast_edge.inference.model_file import Model
from hazecast_edge.ingest.ingestor import MessageRouter, ReadingIngestor
from hazecast_edge.ingest.routes import build_routes
from hazecast_edge.net.mqtt_session import MqttSession, poll_sessions
from hazecast_edge.net.topics import ALL_DEVICES, Topics
from hazecast_edge.pipeline.aggregation import HourlyAggregator
from hazecast_edge.pipeline.provisional import ProvisionalScheduler
from hazecast_edge.service import MessageHandler, Service
from hazecast_edge.storage.forecast_table import FORECAST_BATCH_SIZE
from hazecast_edge.storage.rescreening import rescreen_if_reconfigured
from hazecast_edge.storage.state import State
from hazecast_edge.updates.manifest import ConfigManifest

log = logging.getLogger(__name__)

COMMIT_INTERVAL = 20.0  # seconds; the broker retains unacknowledged messages meanwhile
TICK_INTERVAL = 1.0  # seconds
JOB_SLICE = 0.02  # seconds after which a job starts no further step until the sockets have been served
LATE_UPLOAD_DELAY = 2.0  # seconds for the rest of an upload to arrive, before it is forecast

type ServiceFactory = Callable[[Agent, State], Service]


class Agent:
    """The event loop, and the `ModelHost` of its services.

    Everything in memory is a cache, so an agent can be discarded at any time and rebuilt from the state.
    """

    def __init__(
        self,
        config: Config,
        state: State,
        model: Model,
        clock: Clock | None = None,
        local_config: Config | None = None,
    ) -> None:
        self.local_config = local_config or config
        self.config, self._state, self.clock = config, state, clock or Clock()
        self.zone = resolve_time_zone(state, config, model)
        self.device_name = resolve_device_name(state.values, config)
        state.values.alarms = {}
        rescreen_if_reconfigured(state, config)
        self.clock.last_trusted_time = state.values.last_trusted_time
        self.set_alarm("clock", self.clock.check_synchronization())
        self._aggregator = HourlyAggregator(state, config, self.clock)
        self._provisional = ProvisionalScheduler(state, self.clock, self._aggregator)
        self.monitor = ConditionsMonitor(config, self.clock)
        self.monitor.restore(state)
        self._ingestor = ReadingIngestor(
            state,
            config,
            self.clock,
            self._aggregator,
            self._provisional.request_forecast,
            self.monitor.add_reading,
        )
        self._services = ServiceGroup(self.commit)
        self._jobs = ForecastJobs(
            self, state, model, self._services, self._ingestor, self._aggregator, self._provisional
        )
        self._job: Steps[None] | None = None  # the running one
        self._backlog_monitor = BacklogMonitor(state.values, state.readings, self.clock)
        self._wall_clock_offset = self.clock.wall() - self.clock.monotonic()  # changes with a step
        self._late_upload_due_time: float | None = None
        self._are_late_readings_due = False  # set by a commit, so that they are applied in batches
        self._callbacks = CallbackQueue()
        self._sessions: list[MqttSession] = []  # the site's broker first
        self._on_commit: Callable[[], object] = lambda: None
        self._commit_waiters: list[threading.Event] = []  # HTTP threads that reply after the next commit
        self._dispatched_forecast_id = self._jobs.newest_forecast_id
        self._next_tick_time = self._last_commit_time = 0.0
        self._is_stopping = self._is_tick_deferred = False

    def run(
        self,
        factories: Sequence[ServiceFactory],
        on_commit: Callable[[], object] | None = None,
        inputs: OpenInputs | None = None,
    ) -> None:
        """Start the services that `factories` build, and run until `stop`. Only database errors escape.

        It takes over the connections in `inputs`, and leaves them open for the caller to close or pass on.
        """
        self._on_commit = on_commit or self._on_commit
        with ExitStack() as stack:
            stack.callback(self._callbacks.close)
            handlers: dict[str, MessageHandler] = {}
            for create_service in factories:
                self._services.services.append(service := create_service(self, self._state))
                stack.callback(service.stop)
                handlers |= service.get_subscriptions()
            self._sessions = self._create_sessions(handlers)
            if inputs is None:
                inputs = stack.enter_context(closing(OpenInputs()))
            inputs.replace_sessions(self._sessions)
            ingest_payloads = partial(self._ingest_http_payloads, inputs)
            inputs.start_http_sources(self.config, lambda: self.call_soon(ingest_payloads))
            self.commit()  # the client id must be durable before the broker creates a session for it
            while not self._is_stopping:
                self._run_iteration()
            if self._job:
                run_steps(self._job)
            run_steps(self._jobs.apply_late_readings())
            self._ingestor.save_last_seen(force=True)
            self.commit()

    def request_rebuild(self) -> None:
        self.stop()

    def stop(self) -> None:
        """Request a shutdown. Safe in any thread and in a signal handler."""
        self._is_stopping = True
        self.call_soon(lambda: None)

    @property
    def online(self) -> bool:
        """Whether the site's broker is connected."""
        return bool(self._sessions) and self._sessions[0].connected_at is not None

    # The `ModelHost` interface

    @property
    def model(self) -> Model:
        return self._jobs.engine.model

    def switch_model(self, model: Model) -> None:
        resolve_time_zone(self._state, self.config, model)
        self._jobs.switch_model(model)

    def publish(
        self, topic: str, payload: bytes | str, retain: bool = False, qos: int = 0
    ) -> MQTTMessageInfo | None:
        return self._sessions[0].publish(topic, payload, retain, qos) if self._sessions else None

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._callbacks.put(callback)

    def request_commit(self, callback: Callable[[], object] | None = None) -> None:
        self._services.commit_requests.append(callback)

    def get_closing_hour(self) -> int | None:
        return self._aggregator.closing_hour or self._get_due_hour()

    def set_alarm(self, subject: str, error_message: str | None) -> None:
        if self._state.values.set_alarm(subject, error_message):
            level = logging.WARNING if error_message else logging.INFO
            log.log(level, "%s: %s", subject, error_message or "alarm cleared")

    def commit(self) -> None:
        """Make every change durable, and only then acknowledge the messages received."""
        self._aggregator.late_readings.save_pending()
        self._are_late_readings_due = bool(self._aggregator.late_readings.pending_ids)
        self._ingestor.save_last_seen()
        self.monitor.save_unordered_samples(self._state)
        if self._state.has_uncommitted_changes:
            self._state.values.last_trusted_time = int(self.clock.last_trusted_time)
            self._state.commit()
        self._last_commit_time = self.clock.monotonic()
        for session in self._sessions:
            session.acknowledge_messages()
        while self._commit_waiters:
            self._commit_waiters.pop().set()
        self._services.notify_services(lambda service: service.on_commit())
        self._on_commit()

    # The loop

    def _run_iteration(self) -> None:
        """Do a bounded amount of each kind of work, so that none starves the others."""
        has_job = bool(self._job) or self._are_late_readings_due or self._get_due_hour() is not None
        is_busy = has_job or self._can_dispatch_forecasts()
        timeout = 0 if is_busy else max(self._next_tick_time - self.clock.monotonic(), 0)
        readable = poll_sessions(self._sessions, self._callbacks, timeout)
        if self._callbacks in readable:
            for callback in self._callbacks.drain_callbacks():
                call_guarded(callback)
        self._services.serve_commit_requests()
        deadline = time.monotonic() + JOB_SLICE
        if not self._is_tick_deferred:
            self._run_work_slice(deadline, is_idle=not (is_busy or readable))
        now = self.clock.monotonic()
        if now >= self._next_tick_time:
            # After long work, the tick gets an iteration of its own, so that the two stalls do not add up.
            self._is_tick_deferred = not self._is_tick_deferred and time.monotonic() >= deadline
            if not self._is_tick_deferred:
                self._next_tick_time = now + TICK_INTERVAL
                self._run_periodic_tasks()
        if self._should_commit(now):
            self.commit()

    def _run_work_slice(self, deadline: float, is_idle: bool) -> None:
        """Dispatch one batch of forecasts, or run the steps of a job until the monotonic `deadline`."""
        if not self._job and self._can_dispatch_forecasts():
            self._dispatch_stored_forecasts()
            return
        self._job = self._job or self._select_job(is_idle)
        for _ in self._job or ():
            if time.monotonic() >= deadline:
                return
        self._job = None

    def _select_job(self, is_idle: bool) -> Steps[None] | None:
        if (hour := self._get_due_hour()) is not None:
            return self._jobs.close_hour(hour)
        if self._are_late_readings_due:
            return self._commit_late_readings()
        if self._aggregator.pending_late_hours:  # so that provisional forecasts include the whole upload
            now = self.clock.monotonic()
            self._late_upload_due_time = self._late_upload_due_time or now + LATE_UPLOAD_DELAY
            if now >= self._late_upload_due_time:
                self._late_upload_due_time = None
                return self._jobs.forecast_late_uploads()
        elif is_idle and self.config.provisional and not self._sessions[0].is_sending:
            return self._jobs.forecast_open_hours()
        return None

    def _commit_late_readings(self) -> Steps[None]:
        yield from self._jobs.apply_late_readings()
        self.commit()
        self._are_late_readings_due = False  # or a stream of them would starve the other jobs

    def _should_commit(self, now: float) -> bool:
        # Commit sooner for a waiting HTTP client, and for a new sensor, whose owner is checking `status`.
        is_urgent = self._commit_waiters or self._ingestor.has_new_sensor
        interval = min(TICK_INTERVAL, COMMIT_INTERVAL) if is_urgent else COMMIT_INTERVAL
        is_window_full = any(session.is_window_full for session in self._sessions)
        return now - self._last_commit_time >= interval or is_window_full

    def _run_periodic_tasks(self) -> None:
        for session in self._sessions:
            session.keep_connected()
        if self._ingestor.has_new_sensor:  # services treat a sensor without `last_seen` as silent
            self.commit()
        if not self._job:  # a jump of the clock rebuilds the watermark, which a job relies on
            self._check_clocks()
        self._ingestor.resolve_pending_readings()
        self.set_alarm("sensor clocks", self._ingestor.device_clocks.format_alarm())
        self.set_alarm("sensor limit", self._ingestor.limit_alarm)
        self.set_alarm("lost readings", self._backlog_monitor.check_backlog())
        self._services.notify_services(lambda service: service.on_tick())

    def _check_clocks(self) -> None:
        clock = self.clock
        old_reason, old_time, old_base = (
            clock.unsynchronized_reason,
            clock.last_trusted_time,
            self._wall_clock_offset,
        )
        reason, self._wall_clock_offset = clock.check_synchronization(), clock.wall() - clock.monotonic()
        has_changed = reason != old_reason or clock.last_trusted_time < old_time - MINUTE
        has_changed |= not reason and self._aggregator.watermark.is_ahead_of(clock.wall())
        if has_changed := has_changed or bool(reason and abs(self._wall_clock_offset - old_base) > MINUTE):
            self.set_alarm("clock", reason)
        self._ingestor.check_clocks(has_changed)

    def _get_due_hour(self) -> int | None:
        return self._aggregator.get_due_hour(self._sessions[0].connected_at, self._ingestor.last_arrival_time)

    # Services

    def _can_dispatch_forecasts(self) -> bool:
        """Apply backpressure: at most one batch waits for the broker, so a slow link costs no memory."""
        return (
            self._dispatched_forecast_id < self._jobs.newest_forecast_id and not self._sessions[0].is_sending
        )

    def _dispatch_stored_forecasts(self) -> None:
        last_id, sets = self._state.forecasts.read_after(self._dispatched_forecast_id, FORECAST_BATCH_SIZE)
        self._dispatched_forecast_id = last_id if sets else self._jobs.newest_forecast_id
        for forecasts in sets:
            self._jobs.dispatch_forecasts(forecasts)

    # Inputs

    def _create_sessions(self, handlers: Mapping[str, MessageHandler]) -> list[MqttSession]:
        """Create one session per broker. The site's is first; it alone publishes and serves `handlers`."""
        routes, sessions = build_routes(self.config), list[MqttSession]()
        for broker in (route.broker for route in routes):
            if any(broker == session.broker for session in sessions):
                continue
            client_id, online_topic = resolve_client_id(self._state.values), None
            if sessions:  # two logins on one broker must not take over each other's session
                client_id += str(zlib.crc32(f"{broker.url} {broker.username}".encode()) % 1000)
            else:
                online_topic = Topics(self.config.prefix).format_online_topic(self.device_name)
            broker_routes = [route for route in routes if route.broker == broker]
            router = MessageRouter(
                self._ingestor, self.config.prefix, broker_routes, {} if sessions else handlers
            )
            previous_filters = self._state.values.get_topic_filters(broker.url)
            topics = Topics(self.config.prefix, ConfigManifest.KIND)  # absent from an access list of 0.1.0
            optional_filters = [
                topics.presence_topic,
                *map(topics.format_manifest_topic, (ALL_DEVICES, self.device_name)),
            ]
            sessions.append(
                MqttSession(self, broker, client_id, router, previous_filters, online_topic, optional_filters)
            )
        return sessions

    def on_session_change(self, session: MqttSession, error_message: str | None) -> None:
        """Handle a completed subscription or a lost connection."""
        url = session.broker.url
        self.set_alarm(f"broker {url}", error_message)
        self._last_commit_time = min(self._last_commit_time, self.clock.monotonic() - COMMIT_INTERVAL)
        if session.connected_at is None:
            self._backlog_monitor.record_disconnection()
        else:
            self._backlog_monitor.record_connection()
            log.info("Listening to %s for %s", url, ", ".join(session.filters))
            self._state.values.set_topic_filters(url, session.filters)
            if session is self._sessions[0]:
                # The broker may have lost its retained messages, so publish the newest hour again.
                resend_after_id = self._state.forecasts.get_last_id(self._state.values.closed_hour)
                self._dispatched_forecast_id = min(self._dispatched_forecast_id, resend_after_id)
                self._provisional.request_again()
                self._services.notify_services(lambda service: service.on_connect())

    def _ingest_http_payloads(self, inputs: OpenInputs) -> None:
        for item in inputs.pop_http_payloads():
            item.rejection_reason = self._ingestor.ingest_message(item.source, item.payload, item.decode)
            if item.is_durable:
                self._commit_waiters.append(item.committed)
