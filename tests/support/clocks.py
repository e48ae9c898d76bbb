"""A clock that tests control."""

from hazecast_edge.data.clock import Clock

NOON = 1_773_489_600  # 2026-03-14T12:00Z


class FakeClock(Clock):
    """Set `now` to step the wall clock, and `is_synchronized` to what a time service would report."""

    def __init__(self, now=NOON, is_synchronized=None):
        self.now, self.monotonic_seconds, self.is_synchronized = now, 100.0, is_synchronized
        super().__init__(lambda: self.now, lambda: self.monotonic_seconds, lambda: self.is_synchronized)

    def advance(self, seconds):
        self.now += seconds
        self.monotonic_seconds += seconds
