"""Builds the agent with its services, and rebuilds it for a new configuration or after a database failure."""

import gc
import logging
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial

from hazecast_edge.agent.configuration import LocalConfig, validate_config
from hazecast_edge.agent.loop import COMMIT_INTERVAL, Agent, ServiceFactory
from hazecast_edge.agent.monitoring import (
    IntegrityCheckService,
    SectionCheckService,
    WatchdogService,
    extend_watchdog,
    notify_systemd,
)
from hazecast_edge.agent.open_inputs import OpenInputs
from hazecast_edge.agent.presence import PresenceService
from hazecast_edge.alerts.alert_service import AlertService
from hazecast_edge.common.backoff import Backoff
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.sinks.home_assistant import HomeAssistantSink
from hazecast_edge.sinks.influx.influx_sink import InfluxSink
from hazecast_edge.sinks.mqtt_sink import MqttSink
from hazecast_edge.storage.database import DATABASE_FILE, lock_directory
from hazecast_edge.storage.integrity import CorruptStateError, find_corruption
from hazecast_edge.storage.recovery import salvage_database
from hazecast_edge.storage.replacement import finish_replacement
from hazecast_edge.storage.state import State, open_reader, open_writer
from hazecast_edge.storage.write_failures import UnwritableError, WriteFailureMarker, find_write_blocker
from hazecast_edge.updates.remote_config import load_effective_config
from hazecast_edge.updates.update_manager import load_serving_model
from hazecast_edge.updates.update_service import UpdateService
from hazecast_edge.weather.service import OutlookService
from hazecast_edge.web.web_service import WebService

log = logging.getLogger(__name__)

# Each service with the tables that it uses. Hooks are called in this order.
SERVICES: tuple[ServiceFactory, ...] = (
    lambda host, state: OutlookService(host, state.outlooks, state.hours, state.values),
    lambda host, state: InfluxSink(host, state.outbox, state.counters, state.rejects),
    lambda host, state: MqttSink(
        host, state.values, state.sensors, state.hours, state.forecasts, state.outlooks
    ),
    lambda host, state: HomeAssistantSink(host, state.values),
    lambda host, state: AlertService(host, state.values, state.counters, state.sensors, state.hours),
    lambda host, state: WebService(host, state.values),
    lambda host, state: UpdateService(
        host, state.values, state.sensors, state.outbox, lambda config: validate_config(config, host.model)
    ),
    lambda host, state: PresenceService(host, state.sensors),
    lambda host, state: SectionCheckService(host, state.sensors),
    lambda host, _: IntegrityCheckService(host),
    lambda host, _: WatchdogService(host),
)


def run_supervised(load_config: Callable[[], Config]) -> None:
    """Run the agent until SIGTERM or SIGINT. SIGHUP calls `load_config` again, and applies the result."""
    local_config = LocalConfig(load_config)
    with lock_directory(local_config.current.state):
        supervisor = Supervisor(local_config)
        signal.signal(signal.SIGHUP, lambda *_: supervisor.request_reload())
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: supervisor.stop())
        supervisor.run()


class Supervisor:
    """Discards the agent when the configuration changes or the database fails, and builds a new one.

    No reading is lost, because the broker redelivers every message that was not acknowledged.
    """

    def __init__(self, local_config: LocalConfig) -> None:
        self._local_config, self._clock = local_config, Clock()
        self._failure_marker = WriteFailureMarker(self._config.state)
        self._inputs = OpenInputs()
        self._backoff = Backoff(1.0, 30.0)
        self._agent: Agent | None = None
        self._needs_recovery = self._needs_reload = self._is_stopping = False

    @property
    def _config(self) -> Config:
        return self._local_config.current

    def run(self) -> None:
        with closing(self._inputs):
            self._run_agents()

    def _run_agents(self) -> None:
        while not self._is_stopping:
            try:
                self._recover_database()
                self._run_agent()
            except CorruptStateError as error:
                log.error("The state in %s is damaged (%s).", self._config.state, error.symptom)
                self._needs_recovery = True
                self._wait_before_retry()
            except UnwritableError as error:
                if str(error) != self._failure_marker.reason:
                    log.error("%s No reading is acknowledged meanwhile, so the broker holds them.", error)
                    self._failure_marker.set_reason(str(error))
                    notify_systemd(f"READY=1\nSTATUS={error}")
                self._wait_before_retry()
            except Exception as error:
                self._inputs.replace_sessions([])  # only a reconnection redelivers uncommitted messages
                if not self._local_config.revert_change(error):
                    raise

    def request_reload(self) -> None:
        """Request that the local configuration is read again. Safe in a signal handler."""
        self._needs_reload = True
        if agent := self._agent:
            agent.call_soon(partial(self._serve_reload, agent))

    def stop(self) -> None:
        """Request a shutdown. Safe in a signal handler."""
        self._is_stopping = True
        if self._agent:
            self._agent.stop()

    def _recover_database(self) -> None:
        directory = self._config.state
        try:
            finish_replacement(directory)
            if self._needs_recovery and (directory / DATABASE_FILE).exists():
                ping_watchdog = partial(notify_systemd, "READY=1\nWATCHDOG=1")
                summary, quarantine_directory = salvage_database(self._config, ping_watchdog)
                log.warning(
                    "Set the damaged database aside in %s, and saved %s.", quarantine_directory, summary
                )
            self._needs_recovery = False
        except (OSError, sqlite3.Error) as error:
            raise UnwritableError(directory, error) from None

    def _run_agent(self) -> None:
        config = self._config
        try:
            with open_writer(config.state) as state:
                config = load_effective_config(config, state.values)
                if state.has_uncommitted_changes:
                    state.commit()
                model = load_serving_model(config, state.values)
                # A changed calibration rescreens all stored hours, which may outlast a running watchdog.
                with extend_watchdog() if self._inputs.sessions else nullcontext():
                    agent = self._agent = Agent(config, state, model, self._clock, self._config)
                agent.call_soon(partial(self._local_config.confirm, agent))
                agent.call_soon(partial(self._serve_reload, agent))
                agent.call_soon(gc.freeze)  # the imported modules would add 50 ms to a full collection
                if not self._failure_marker.reason:
                    log.info(
                        "Device %s, model %.12s, state in %s",
                        agent.device_name,
                        agent.model.sha256,
                        config.state,
                    )
                if not self._is_stopping:
                    deadline = time.monotonic() + COMMIT_INTERVAL / 2
                    on_commit = partial(self._confirm_writable, state, _count_readings(state), deadline)
                    agent.run(SERVICES, on_commit, self._inputs)
        except UserError:
            raise
        except Exception as error:  # a corrupt row can cause any exception
            with open_reader(config.state) as snapshot:
                symptom = find_corruption(snapshot.db)
            raise CorruptStateError(config.state, symptom) if symptom else error from None
        finally:
            self._agent = None
            gc.unfreeze()

    def _serve_reload(self, agent: Agent) -> None:
        if self._needs_reload:
            self._needs_reload = False
            self._local_config.reload(agent)

    def _confirm_writable(self, state: State, initial_reading_count: int, deadline: float) -> None:
        """Clear a failure once a commit holds new readings, or succeeds after `deadline` without any.

        The first commit alone proves little, because a small write can fit where readings do not.
        """
        if self._backoff.failure_count and (
            time.monotonic() > deadline or _count_readings(state) > initial_reading_count
        ):
            self._backoff.reset()
            if self._failure_marker.reason:
                log.info("Writing to %s again.", self._config.state)
                self._failure_marker.clear()
                notify_systemd("STATUS=")

    def _wait_before_retry(self) -> None:
        """Back off, and wait while writes are certain to fail: each retry makes the broker redeliver."""
        self._inputs.close()
        deadline = time.monotonic() + self._backoff.record_failure()
        while not self._is_stopping and (
            time.monotonic() < deadline or find_write_blocker(self._config.state)
        ):
            notify_systemd("WATCHDOG=1")
            time.sleep(0.25)


def _count_readings(state: State) -> int:
    return state.counters.get_totals()["readings_accepted"]
