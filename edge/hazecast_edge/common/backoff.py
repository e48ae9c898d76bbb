"""Exponential backoff. It only computes delays, so it suits both threads and event-loop timers."""


class Backoff:
    """A retry delay that doubles with each consecutive failure, from `initial_seconds` to `max_seconds`."""

    def __init__(self, initial_seconds: float, max_seconds: float) -> None:
        self._initial_seconds, self._max_seconds = min(initial_seconds, max_seconds), max_seconds
        self._delay_seconds = self._initial_seconds
        self.failure_count = 0  # since the last reset

    def record_failure(self) -> float:
        """Count a failure and return the seconds to wait before the next attempt."""
        delay_seconds = self._delay_seconds
        self._delay_seconds = min(2 * delay_seconds, self._max_seconds)
        self.failure_count += 1
        return delay_seconds

    def reset(self) -> None:
        """Restore the initial delay after a success."""
        self._delay_seconds, self.failure_count = self._initial_seconds, 0
