"""Makes the bucket converge to the state, and reports as alarms whatever prevents that."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import tzinfo

from hazecast_edge.config.site import DEFAULT_PREFIX, Config
from hazecast_edge.data.times import HOUR
from hazecast_edge.net.influx_query import InfluxQueryError
from hazecast_edge.sinks.influx.batches import Batch, read_batch
from hazecast_edge.sinks.influx.bucket_verifier import BucketVerifier
from hazecast_edge.sinks.influx.influx_transport import InfluxTransport, MissingBucketError
from hazecast_edge.sinks.influx.influx_writer import InfluxWriter, RejectedLine, WriteResult
from hazecast_edge.sinks.influx.line_protocol import Point, get_measurement
from hazecast_edge.sinks.influx.location_lines import encode_location_lines
from hazecast_edge.storage.outbox import OUTBOX_TABLES, Outbox, OutboxTable
from hazecast_edge.storage.state import State

log = logging.getLogger(__name__)

_MAX_VERIFIED_FORECASTS = 64  # per batch, because verification decodes every line
_CONFIRMATION_DELAYS = (0, 1, 4)  # seconds; InfluxDB Cloud acknowledges a write before it is queryable


@dataclass
class TableProgress:
    """Row ids of one table. Only `confirmed_id` is stored, so a restart retries every rejected row."""

    confirmed_id: int  # every row up to here was accepted or has expired
    sent_id: int  # ahead of `confirmed_id` while there are rejections
    counted_id: int  # expired lines up to here are already counted
    resent_id: int = 0  # rows up to here were sent before a rewind, so the bucket may have them
    scanned_id: int = 0  # the cursor of the periodic scan
    rejections: dict[str, RejectedLine] = field(default_factory=dict)  # by measurement

    def rewind(self, row_id: int) -> None:
        self.resent_id = max(self.resent_id, self.sent_id)
        self.confirmed_id = self.sent_id = row_id
        self.rejections.clear()


class Replicator:
    """Runs on the sink's worker thread and only reads the state. Methods raise InfluxWriteError."""

    def __init__(
        self,
        config: Config,
        zone: tzinfo,
        outbox: Outbox,
        transport: InfluxTransport,
        writer: InfluxWriter,
        verifier: BucketVerifier,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._config, self._zone, self._sleep = config, zone, sleep
        self._transport, self._writer, self._verifier = transport, writer, verifier
        cursors = {table: outbox.get_cursor(table) for table in OUTBOX_TABLES}
        self.progress = {table: TableProgress(cursor, cursor, cursor) for table, cursor in cursors.items()}
        self.stale_hours = set(outbox.get_stale_hours())
        self._verification_error: str | None = None
        self._deletion_error = "a failed DELETE"
        self._site_columns: set[str] = set()  # measurements that are known to have the column `site`
        self._location_hour = 0  # of the last write of the coordinates

    def replicate_rows(self, state: State, is_scan_due: bool) -> Iterator[WriteResult]:
        """Verify the bucket and send what it lacks. Yields after each batch, with its newly expired lines."""
        try:
            self._retry_rejections()
            has_new_rows = any(
                state.outbox.count_rows(table, progress.sent_id, limit=1)
                for table, progress in self.progress.items()
            )
            if is_scan_due or has_new_rows:
                self._verify_bucket(state, is_scan_due)
            tables = list(OUTBOX_TABLES)
            while tables:  # alternates, so that a backlog of one table does not delay the other
                table = tables.pop(0)
                if result := self._send_batch(state, table):
                    tables.append(table)
                    yield result
            self._write_locations()
        except MissingBucketError:
            self._rewind_tables()
            raise

    def get_alarms(self) -> dict[str, str | None]:
        """Return the message of each alarm, or None where it is clear."""
        rejections = [item for progress in self.progress.values() for item in progress.rejections.items()]
        alarms: dict[str, str | None] = dict.fromkeys(("influx", "influx_stale", "influx_verification"))
        if rejections:
            alarms["influx"] = (
                f"InfluxDB rejects points of {', '.join(name for name, _ in rejections)} "
                f"({rejections[0][1].reason}). They are kept, and resent after the repair. "
                "For a type conflict, drop the measurement that has the other type, or use another bucket."
            )
        if self.stale_hours:
            alarms["influx_stale"] = (
                f"InfluxDB still has excluded or withheld values in {len(self.stale_hours):,} hours, because "
                f"of {self._deletion_error}. Delete those points or the measurement `observation`; "
                "the agent then rewrites the hours that the state has."
            )
        if self._verification_error:
            alarms["influx_verification"] = (
                f"Cannot verify the bucket, so lost points and withheld values are not corrected. "
                f"{self._verification_error} To write without verification, set [influx] verify = false."
            )
        return alarms

    def _send_batch(self, state: State, table: OutboxTable) -> WriteResult | None:
        """Send the next batch of `table`. Return None if it has no unsent rows."""
        progress = self.progress[table]
        if progress.sent_id < progress.resent_id:
            batch = self._read_verifiable_batch(state, table, progress.sent_id)
        else:
            batch = read_batch(state, self._config, self._zone, table, progress.sent_id)
        if batch.last_id == progress.sent_id:
            return None
        is_resend, is_stored = batch.last_id <= progress.resent_id, False
        if is_resend and table == "forecasts" and self._is_verifiable():  # immutable, so a count suffices
            with self._record_query_error():
                is_stored = self._verifier.has_lines(batch.lines)
        self._delete_stale_fields(state, batch.hours)
        result = WriteResult() if is_stored else self._writer.write_lines([batch.body], is_resend)
        self._create_site_columns(batch)
        progress.sent_id = batch.last_id
        progress.rejections = result.rejections | progress.rejections
        if progress.rejections:
            return WriteResult(rejections=result.rejections)
        is_counted = batch.last_id <= progress.counted_id
        progress.confirmed_id, progress.counted_id = batch.last_id, max(progress.counted_id, batch.last_id)
        return WriteResult() if is_counted else result

    def _read_verifiable_batch(
        self, state: State, table: OutboxTable, cursor: int, max_id: int = 2**62
    ) -> Batch:
        return read_batch(state, self._config, self._zone, table, cursor, max_id, _MAX_VERIFIED_FORECASTS)

    def _write_locations(self) -> None:
        """Write the coordinates once an hour, so that they outlive any retention period."""
        hour = int(time.time()) // HOUR * HOUR
        if hour != self._location_hour and (lines := encode_location_lines(self._config, hour)):
            for rejection in self._writer.write_lines(lines).rejections.values():
                log.warning("InfluxDB rejects the sensors' coordinates (%s).", rejection.reason)
        self._location_hour = hour

    def _retry_rejections(self) -> None:
        """Rewind a table as soon as the server no longer rejects one of its sample lines."""
        for progress in self.progress.values():
            samples = progress.rejections.values()
            if any(not self._writer.write_lines([sample.line]).rejections for sample in samples):
                progress.rewind(progress.confirmed_id)

    def _verify_bucket(self, state: State, is_scan_due: bool) -> None:
        """Check each table's last confirmed row and, if `is_scan_due`, the next batch of a cyclic scan."""
        self._verification_error = None
        if not self._is_verifiable():
            return
        if is_scan_due:
            self._delete_stale_fields(state, list(self.stale_hours))
        for table, progress in self.progress.items():
            if not (last_id := state.outbox.get_newest_id(table, progress.confirmed_id)):
                continue
            with self._record_query_error():
                batch = self._read_verifiable_batch(state, table, last_id - 1, last_id)
                if not self._repair_batch(batch):
                    self._verification_error = (
                        "InfluxDB accepts points but does not return them. Check the bucket's DBRP mapping."
                    )
                elif is_scan_due and progress.confirmed_id:
                    cursor = progress.scanned_id if progress.scanned_id < last_id else 0
                    batch = self._read_verifiable_batch(state, table, cursor, last_id)
                    progress.scanned_id = batch.last_id
                    self._delete_stale_fields(state, batch.hours)
                    self._repair_batch(batch)  # no alarm: a server may drop expired points without an error

    def _repair_batch(self, batch: Batch) -> bool:
        """Rewrite `batch` if the bucket lacks part of it. Return False if an accepted write has no effect.

        A rewrite that restores it proves a loss, as opposed to expiry, so every other row is checked too.
        """
        if self._verifier.has_lines(batch.lines):
            return True
        result = self._writer.write_lines(batch.lines, may_be_expired=True)
        if result.expired_count:
            return True
        for delay in _CONFIRMATION_DELAYS:
            self._sleep(delay)
            if result.rejections or self._verifier.has_lines(batch.lines):
                log.warning("InfluxDB lacks points that were sent. Resending what the state holds.")
                self._rewind_tables()
                return True
        return False

    def _delete_stale_fields(self, state: State, hours: list[int]) -> None:
        """Rewrite the points of `hours` that have withheld fields, because a write only adds fields."""
        if not hours or not self._is_verifiable():
            return
        with self._record_query_error():
            stale_points = list(self._verifier.find_stale_points(state, hours))
            if stale_points and self._replace_points(stale_points):
                stale_points = list(self._verifier.find_stale_points(state, hours))
            self.stale_hours = self.stale_hours.difference(hours) | {point.time for point, _ in stale_points}

    def _replace_points(self, replacements: list[tuple[Point, bytes]]) -> bool:
        """Delete each point and write its replacement line. Return whether any point was deleted."""
        if self._transport.get_server_kind() == "v3":
            self._deletion_error = "InfluxDB 3, which cannot delete single points"
            return False
        for index, (point, line) in enumerate(replacements):
            try:
                self._verifier.delete_point(point)
            except InfluxQueryError as error:
                self._deletion_error = f"a failed DELETE ({error})"
                return index > 0
            self._writer.write_lines([line] if line else [])
        return True

    def _create_site_columns(self, batch: Batch) -> None:
        """Write one tagged point to each measurement of `batch` that lacks the column `site`.

        The default prefix writes no such tag, and version 3 matches `site = ''` only if the column exists.
        """
        if self._config.site_tag or self._transport.get_server_kind() not in ("v3", "cloud"):
            return
        for measurement in sorted({*map(get_measurement, batch.lines)} - self._site_columns):
            try:
                has_column = self._verifier.has_site_column(measurement)
            except InfluxQueryError:
                has_column = False
            line = f"{measurement},site={DEFAULT_PREFIX} schema_marker=1 {int(time.time())}\n"
            if has_column or self._writer.write_lines([line.encode()]).is_complete:
                self._site_columns.add(measurement)

    def _rewind_tables(self) -> None:
        self._site_columns.clear()
        self._location_hour = 0
        for progress in self.progress.values():
            progress.rewind(0)

    def _is_verifiable(self) -> bool:
        settings = self._config.influx
        return bool(settings and settings.verify) and self._transport.get_server_kind() != "unknown"

    @contextmanager
    def _record_query_error(self) -> Iterator[None]:
        """Turn a failed query into an alarm, so that it never blocks writes."""
        try:
            yield
        except InfluxQueryError as error:
            self._verification_error = str(error)
