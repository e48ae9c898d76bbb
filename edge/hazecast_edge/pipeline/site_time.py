"""The site's time: the wall clock or, while that is unreliable, the time on which the sensors agree."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection

from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT, Clock
from hazecast_edge.data.times import MIN_VALID_TIME, MINUTE

MAX_CLOCK_SKEW = 10 * MINUTE  # by which two clocks may differ and still agree


class SiteTime:
    """Follows a majority of the sensors' clocks for as long as no time service sets the wall clock.

    A device without an RTC loses time only while it is off. So one sensor can set the site's time only in
    the first `SYNCHRONIZATION_TIMEOUT` of readings. After that the time is settled, and counts as a vote.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.reset()

    def reset(self) -> None:
        """Return to the wall clock, after it has been stepped or its reliability has changed."""
        self.offset = 0.0  # seconds ahead of the wall clock
        self.is_settled = not self._clock.unsynchronized_reason
        self._start_time = self._clock.monotonic()
        self._first_arrival_time: float | None = None

    def get_time(self) -> float:
        return self._clock.wall() + self.offset

    def count_votes(self, offsets: Collection[float], last_arrival_time: float) -> bool:
        """Follow the largest cluster of `offsets`, the seconds by which sensors lead the wall clock.

        `last_arrival_time` is monotonic. Return whether the time has settled, or jumped after settling.
        """
        previous_offset, was_settled = self.offset, self.is_settled
        # A timestamp in the past may be a backlog, so it counts only if it confirms the wall clock.
        min_offset = (self.offset if was_settled else 0) - MAX_CLOCK_SKEW
        confirmations = [offset for offset in offsets if abs(offset) <= MAX_CLOCK_SKEW]
        votes = [*confirmations, *(offset for offset in offsets if offset > max(min_offset, MAX_CLOCK_SKEW))]
        ballots = sorted([*votes, *[0.0] * bool(confirmations), *[self.offset] * was_settled])

        def count_agreeing(offset: float) -> int:
            start = bisect_left(ballots, offset - MAX_CLOCK_SKEW)
            return bisect_right(ballots, offset + MAX_CLOCK_SKEW) - start

        winner = max(ballots, key=count_agreeing, default=0.0)  # the earliest time wins a tie
        cluster = sorted(vote for vote in votes if abs(vote - winner) <= MAX_CLOCK_SKEW) or [winner]
        self.offset = cluster[len(cluster) // 2] if winner > MAX_CLOCK_SKEW else 0.0
        if self._first_arrival_time is None and last_arrival_time >= self._start_time:
            self._first_arrival_time = last_arrival_time
        if self._first_arrival_time is not None and self.get_time() >= MIN_VALID_TIME:
            self.is_settled |= self._clock.monotonic() - self._first_arrival_time >= SYNCHRONIZATION_TIMEOUT
        return self.is_settled and (not was_settled or abs(self.offset - previous_offset) > MAX_CLOCK_SKEW)
