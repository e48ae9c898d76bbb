"""Decides whether the system clock is reliable. A Raspberry Pi has no RTC, so it boots in the past."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path

from hazecast_edge.data.times import MIN_VALID_TIME, MINUTE

SYNCHRONIZATION_TIMEOUT = 15 * MINUTE  # seconds to wait for an unreliable clock to be set
_MAX_BACKWARD_STEP = MINUTE  # a smaller step is an ordinary NTP correction
_TIME_ERROR = 5  # returned by adjtimex(2) while the kernel clock is unsynchronised


def is_synchronized(run_directory: Path = Path("/run")) -> bool | None:
    """Return whether a time service has synchronised the clock, or None if none is running.

    The kernel's status flag is meaningless without a time service.
    """
    if (run_directory / "systemd/timesync").is_dir():
        return (run_directory / "systemd/timesync/synchronized").exists()
    if (run_directory / "chrony").is_dir() or (run_directory / "ntpd.pid").exists():
        status = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512))
        return None if status < 0 else bool(status != _TIME_ERROR)
    return None


def read_boot_id() -> str:
    """Return an identifier of the current boot. Monotonic times are comparable only within one boot."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else str(round((time.time() - time.monotonic()) / 600))


class Clock:
    """The wall clock and the monotonic clock, in seconds, and whether the wall clock is reliable."""

    def __init__(
        self,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
        is_synchronized: Callable[[], bool | None] = is_synchronized,
    ) -> None:
        self.wall, self.monotonic, self._is_synchronized = wall, monotonic, is_synchronized
        self.boot_id = read_boot_id()
        self.last_trusted_time = 0.0  # the agent persists it across restarts
        self.unsynchronized_reason: str | None = None
        self._was_synchronized = False
        self._behind_since: float | None = None

    def check_synchronization(self) -> str | None:
        """Update and return `unsynchronized_reason`, which is None while the wall clock is reliable."""
        now = self.wall()
        is_behind = now < self.last_trusted_time - _MAX_BACKWARD_STEP
        # The clock stays accurate if the time service loses its server after synchronising.
        synchronized = self._is_synchronized() if is_behind or not self._was_synchronized else True
        self._was_synchronized |= bool(synchronized)
        self._behind_since = (self._behind_since or self.monotonic()) if is_behind else None
        if now < MIN_VALID_TIME:
            self.unsynchronized_reason = "the clock has never been set"
        elif synchronized is False and not self._was_synchronized:
            self.unsynchronized_reason = "the time service has not synchronised the clock yet"
        elif (
            self._behind_since
            and not synchronized
            and self.monotonic() - self._behind_since < SYNCHRONIZATION_TIMEOUT
        ):
            self.unsynchronized_reason = "the clock is behind what was stored before"
        else:
            self.unsynchronized_reason, self.last_trusted_time = None, now
        return self.unsynchronized_reason


def get_clock_error() -> str | None:
    """Return why the system clock is unreliable, or None."""
    return Clock().check_synchronization()
