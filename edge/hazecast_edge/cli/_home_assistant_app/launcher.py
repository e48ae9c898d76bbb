"""Waits for the site, imports its history and runs the agent, and repeats that when the site changes."""

import logging
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from hazecast_edge.agent.configuration import LocalConfig
from hazecast_edge.agent.supervisor import Supervisor as AgentSupervisor
from hazecast_edge.cli._home_assistant_app.discovery import AppEnvironment, NotReadyError, Site, SiteDiscovery
from hazecast_edge.cli._home_assistant_app.history import import_history
from hazecast_edge.cli._home_assistant_app.selection import SILENCE_TIMEOUT
from hazecast_edge.common.backoff import Backoff
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.web import WebConfig
from hazecast_edge.data.times import HOUR
from hazecast_edge.net.http_client import HttpRequestError
from hazecast_edge.storage.database import lock_directory
from hazecast_edge.web.placeholder_server import PlaceholderServer

log = logging.getLogger(__name__)


class AppLauncher:
    def __init__(self, environment: AppEnvironment) -> None:
        self._environment, self._discovery = environment, SiteDiscovery(environment)
        self._agent_supervisor: AgentSupervisor | None = None
        self._is_stopping = False

    def run(self) -> None:
        """Run until SIGTERM or SIGINT."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: self._handle_stop_signal())
        while not self._is_stopping:
            self._run_agent(self._prepare_site())

    def _handle_stop_signal(self) -> None:
        self._is_stopping = True
        if self._agent_supervisor:
            self._agent_supervisor.stop()
        else:
            sys.exit()  # an import is one transaction, which rolls back

    def _prepare_site(self) -> Site:
        """Return the site once it is complete and its history is imported."""
        backoff = Backoff(1, self._environment.interval_seconds)
        with self._serve_placeholder() as placeholder:
            while True:
                try:
                    site = self._discovery.discover_site()
                    placeholder.message = "Importing history from Home Assistant's recorder."
                    self._import_history(site)
                except NotReadyError as error:
                    if (message := str(error).replace("`", "")) != placeholder.message:
                        log.warning("%s", message)
                    placeholder.message = message
                    time.sleep(backoff.record_failure())
                else:
                    return site

    @contextmanager
    def _serve_placeholder(self) -> Iterator[PlaceholderServer]:
        web = WebConfig(listen=self._environment.listen, proxy=self._environment.ingress_address)
        if not (address := web.parse_address()):
            raise UserError("The app needs a --listen address for ingress.")
        server = PlaceholderServer(address, web.parse_proxy())
        server.start()
        try:
            yield server
        finally:
            server.stop()

    def _import_history(self, site: Site) -> None:
        """Raise NotReadyError if Core has stopped. After any other failure, the agent can still run."""
        try:
            hour_count = import_history(self._discovery.client, site, self._discovery.records)
        except (HttpRequestError, UserError, sqlite3.Error) as error:
            if isinstance(error, HttpRequestError) and error.status == HTTPStatus.BAD_GATEWAY:
                raise NotReadyError(f"Waiting for Home Assistant's recorder ({error}).") from None
            log.warning("Cannot import history from the recorder: %s. The next start tries again.", error)
        else:
            self._discovery.save_records()
            log.info("Imported %d hours from the recorder.", hour_count)

    def _run_agent(self, site: Site) -> None:
        _log_sensors(site)
        self._agent_supervisor = supervisor = AgentSupervisor(LocalConfig(lambda: site.config))
        threading.Thread(target=self._stop_on_change, args=(site, supervisor), daemon=True).start()
        with lock_directory(site.config.state):
            supervisor.run()
        self._agent_supervisor = None

    def _stop_on_change(self, site: Site, supervisor: AgentSupervisor) -> None:
        """Stop `supervisor` once the site differs from `site`. An outage is not a change."""
        while True:
            time.sleep(self._environment.interval_seconds)
            try:
                if self._discovery.discover_site().config != site.config:
                    break
            except NotReadyError:
                pass
            except Exception:
                log.exception("Cannot check Home Assistant for new sensors.")
        log.info("The sensors or settings have changed, so the agent restarts.")
        supervisor.stop()


def _log_sensors(site: Site) -> None:
    for name, sensor in site.sensors.items():
        entity_ids = ", ".join(item.entity_id for item in sensor.measurements.values())
        log.info("Sensor %r is %s: %s", name, "indoors" if sensor.is_indoor else "outdoors", entity_ids)
        if sensor.is_silent:
            log.warning("%r has not reported for %d hours, so it is not read.", name, SILENCE_TIMEOUT // HOUR)
