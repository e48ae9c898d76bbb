"""The services that monitor the agent itself: the systemd watchdog, its database and its configuration."""

import contextlib
import os
import socket
import sqlite3
import threading
from collections.abc import Iterator
from functools import partial

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import DAY, MINUTE
from hazecast_edge.quality.unmatched_sections import find_unmatched_sections, format_unmatched_section
from hazecast_edge.service import Service, ServiceHost
from hazecast_edge.storage.integrity import CorruptStateError, find_corruption
from hazecast_edge.storage.sensor_table import SensorTable
from hazecast_edge.storage.state import open_reader


def notify_systemd(message: str) -> None:
    """Send `message` as sd_notify(3) does. Do nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = f"\0{address[1:]}" if address.startswith("@") else address
            channel.sendto(os.fsencode(message), socket.MSG_DONTWAIT, target)


@contextlib.contextmanager
def extend_watchdog() -> Iterator[None]:
    """Give the block the unit's start timeout in place of the watchdog's."""
    if watchdog_microseconds := os.environ.get("WATCHDOG_USEC"):
        notify_systemd(f"WATCHDOG_USEC={max(30 * MINUTE * 10**6, int(watchdog_microseconds))}")
    try:
        yield
    finally:
        if watchdog_microseconds:
            notify_systemd(f"WATCHDOG_USEC={watchdog_microseconds}")


class WatchdogService(Service):
    """Pings the systemd watchdog from the agent's thread, so that systemd restarts a hung event loop."""

    def __init__(self, host: ServiceHost) -> None:
        super().__init__(host)
        self._interval = min(int(os.environ.get("WATCHDOG_USEC", 10**9)) / 1e6 / 4, 30)
        self._next_ping_time = 0.0

    def on_tick(self) -> None:
        if (now := self.host.clock.monotonic()) >= self._next_ping_time:
            self._next_ping_time = now + self._interval
            notify_systemd("READY=1\nWATCHDOG=1")


class IntegrityCheckService(Service):
    """Checks the whole database at startup and daily, since the agent may not read a bad page for months."""

    def __init__(self, host: ServiceHost) -> None:
        super().__init__(host)
        self._next_check_time = 0.0

    def on_tick(self) -> None:
        if (now := self.host.clock.monotonic()) >= self._next_check_time:
            self._next_check_time = now + DAY
            threading.Thread(target=self._check_database, name="integrity-check", daemon=True).start()

    def _check_database(self) -> None:
        try:
            with open_reader(self.host.config.state) as state:
                symptom = find_corruption(state.db)
        except CorruptStateError as error:
            symptom = error.symptom
        except UserError:  # a disk error, which the agent detects on its next write
            return
        if symptom:
            self.host.call_soon(partial(_raise_corruption_error, symptom))


class SectionCheckService(Service):
    """Raises an alarm for each `[sensors.NAME]` that matches no sensor while a similar name reports."""

    def __init__(self, host: ServiceHost, sensors: SensorTable) -> None:
        super().__init__(host)
        self._sensors, self._checked_count, self._next_check_time = sensors, 0, 0.0

    def on_tick(self) -> None:
        now, sensor_count = self.host.clock.monotonic(), len(self._sensors.ids)
        if sensor_count != self._checked_count and now >= self._next_check_time:
            self._checked_count, self._next_check_time = sensor_count, now + min(sensor_count, MINUTE)
            sections = find_unmatched_sections(self.host.config, self._sensors.list_names())
            messages = [format_unmatched_section(section, name) for section, name in sections.items() if name]
            self.host.set_alarm("configuration", " ".join(messages) or None)


def _raise_corruption_error(symptom: str) -> None:
    """Raise a SQLite error, which is the only kind that the event loop passes on to the supervisor."""
    error = sqlite3.DatabaseError(symptom)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    raise error
