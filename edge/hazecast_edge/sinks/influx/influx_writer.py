"""Writes a batch to InfluxDB 1, 2 or 3, and isolates its expired and rejected lines in few requests."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hazecast_edge.sinks.influx.influx_transport import (
    TOO_LARGE_STATUS,
    InfluxTransport,
    InfluxWriteError,
    Response,
)
from hazecast_edge.sinks.influx.line_protocol import get_measurement, get_timestamp, split_lines

_REQUEST_BYTES = 750_000  # about 7,000 lines, which a slow link uploads within the timeout
_MAX_BISECTIONS = 32  # per batch, once a rejected line is known


class RejectedLine(NamedTuple):
    line: bytes
    reason: str


@dataclass
class WriteResult:
    """What the server did not store. Only an expired line is final: a rejection may end with a repair."""

    expired_count: int = 0  # lines older than the bucket's retention
    expired_sample: RejectedLine | None = None
    rejections: dict[str, RejectedLine] = field(default_factory=dict)  # one for each affected measurement

    @property
    def is_complete(self) -> bool:
        return not (self.expired_count or self.rejections)


class InfluxWriter:
    """Its methods raise InfluxWriteError if the batch must be retried.

    After a 429, it calls `wait_for_quota` and repeats only that request, because repeating the batch could
    exhaust the quota again.
    """

    def __init__(
        self, transport: InfluxTransport, wait_for_quota: Callable[[InfluxWriteError], None] | None = None
    ) -> None:
        self._transport, self._wait_for_quota = transport, wait_for_quota
        self._expects_expired = False
        self._bisection_count = 0

    def write_lines(self, lines: Sequence[bytes], may_be_expired: bool = False) -> WriteResult:
        """Store `lines`, of which an item may hold several: they are only split to isolate a failure.

        With `may_be_expired`, or after expired lines, probe before uploading them.
        """
        result, self._bisection_count = WriteResult(), 0
        if may_be_expired or self._expects_expired:
            lines = self._drop_expired_lines(split_lines(*lines), result)
        body, start = b"".join(lines), 0
        while start < len(body):
            end = body.find(b"\n", start + _REQUEST_BYTES) + 1 or len(body)
            self._write_chunk([body[start:end]], result)
            start = end
        self._expects_expired = bool(result.expired_count)
        return result

    def _write_chunk(self, lines: Sequence[bytes], result: WriteResult) -> None:
        if not lines or not (response := self._post_lines(lines)):
            return
        lines = split_lines(*lines)
        if _is_retention_error(response):
            if match := re.search(r"dropped=([1-9]\d*)", response.reason):  # the other lines were stored
                result.expired_count += int(match[1])
                result.expired_sample = RejectedLine(min(lines, key=get_timestamp), response.reason)
                return
            if len(unexpired_lines := self._drop_expired_lines(lines, result)) < len(lines):
                self._write_chunk(unexpired_lines, result)
                return
        for chunk in self._split_failed_chunk(lines, response, result):
            self._write_chunk(chunk, result)

    def _split_failed_chunk(
        self, lines: Sequence[bytes], response: Response, result: WriteResult
    ) -> list[Sequence[bytes]]:
        """Return the parts of `lines` to post separately, or record a rejection and return none.

        Version 3 stores nothing of a request that has one bad line, so the other lines are sent again.
        """
        middle, measurements = len(lines) // 2, list(dict.fromkeys(map(get_measurement, lines)))
        halves = [lines[:middle], lines[middle:]]
        if response.status == TOO_LARGE_STATUS and middle:
            return halves
        if len(measurements) > 1:
            return [[line for line in lines if get_measurement(line) == name] for name in measurements]
        if measurements[0] in result.rejections:
            self._bisection_count += 1
            is_rest_stored = "dropped=" in response.reason
            if is_rest_stored or not middle or self._bisection_count > _MAX_BISECTIONS:
                return []
            return halves
        probes = (self._post_lines([line]) for line in (lines[0], lines[middle], lines[-1]))
        if middle and not all(probe and not _is_retention_error(probe) for probe in probes):
            return halves
        result.rejections[measurements[0]] = RejectedLine(lines[0], f"{response.status}: {response.reason}")
        return []

    def _drop_expired_lines(self, lines: Sequence[bytes], result: WriteResult) -> Sequence[bytes]:
        """Return the lines within the bucket's retention, found by binary search with one-line requests."""

        def is_retained(line: bytes) -> bool:
            if (response := self._post_lines([line])) and _is_retention_error(response):
                result.expired_sample = RejectedLine(line, response.reason)
                return False
            return True

        probes = sorted({get_timestamp(line): line for line in lines}.values(), key=get_timestamp)
        if not probes or is_retained(probes[0]):
            return lines
        retained_lines = []
        if is_retained(probes[-1]):
            start = get_timestamp(probes[bisect_left(probes, True, 1, len(probes) - 1, key=is_retained)])
            retained_lines = [line for line in lines if get_timestamp(line) >= start]
        result.expired_count += len(lines) - len(retained_lines)
        return retained_lines

    def _post_lines(self, lines: Sequence[bytes]) -> Response | None:
        while True:
            try:
                return self._transport.post_lines(b"".join(lines))
            except InfluxWriteError as error:
                if error.status != 429 or not self._wait_for_quota:
                    raise
                self._wait_for_quota(error)


def _is_retention_error(response: Response) -> bool:
    is_expired = re.search(r"(beyond|outside)( of)?( the)? retention", response.reason)
    return bool(is_expired) and "conflict" not in response.reason
