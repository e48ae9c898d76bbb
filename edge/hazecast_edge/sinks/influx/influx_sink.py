"""Runs the replicator on a worker thread, and stores its progress and alarms on the agent's thread."""

import logging
import threading
import time
from functools import partial

from hazecast_edge.common.backoff import Backoff
from hazecast_edge.net.influx_query import InfluxQueryClient
from hazecast_edge.service import Service, ServiceHost
from hazecast_edge.sinks.influx.bucket_verifier import BucketVerifier
from hazecast_edge.sinks.influx.influx_transport import InfluxTransport, InfluxWriteError
from hazecast_edge.sinks.influx.influx_writer import InfluxWriter, WriteResult
from hazecast_edge.sinks.influx.replicator import Replicator
from hazecast_edge.storage.key_value_store import Counters
from hazecast_edge.storage.message_tables import RejectTable
from hazecast_edge.storage.outbox import OUTBOX_TABLES, Outbox, OutboxTable
from hazecast_edge.storage.state import open_reader

log = logging.getLogger(__name__)

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30.0
SCAN_INTERVAL_SECONDS = 600


class InfluxSink(Service):
    def __init__(self, host: ServiceHost, outbox: Outbox, counters: Counters, rejects: RejectTable) -> None:
        super().__init__(host)
        self._outbox, self._counters, self._rejects = outbox, counters, rejects
        self._has_work, self._stopping = threading.Event(), threading.Event()
        self._newest_ids: list[int] = []  # of each table, at the last commit
        settings = host.config.influx
        outbox.set_target(f"{settings.url.rstrip('/')} {settings.bucket}" if settings else None)
        if settings is None:
            return
        self._backoff = Backoff(MIN_RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._transport = InfluxTransport(settings)
        self._replicator = Replicator(
            host.config,
            host.zone,
            outbox,
            self._transport,
            InfluxWriter(self._transport, self._wait_for_quota),
            BucketVerifier(InfluxQueryClient(settings), host.config),
            self._stopping.wait,
        )
        self._reported_progress: object = None
        threading.Thread(target=self._run_worker, name="influx", daemon=True).start()

    def on_commit(self) -> None:
        """Wake the worker only for new rows, since it opens the state each time."""
        if (newest_ids := [*map(self._outbox.get_newest_id, OUTBOX_TABLES)]) != self._newest_ids:
            self._newest_ids = newest_ids
            self._has_work.set()

    def stop(self) -> None:
        """Signal the worker without joining it: an interrupted batch is resent with identical bytes."""
        self._stopping.set()
        self._has_work.set()

    def _run_worker(self) -> None:
        self._has_work.wait()
        next_scan_at, poll_seconds = 0.0, MIN_RETRY_SECONDS
        while not self._stopping.is_set():
            self._has_work.clear()
            try:
                is_scan_due = time.monotonic() >= next_scan_at
                self._replicate_rows(is_scan_due)
                if is_scan_due:
                    next_scan_at = time.monotonic() + SCAN_INTERVAL_SECONDS
            except Exception as error:
                self._wait_after_error(error)
                continue
            self._backoff.reset()
            if not self._replicator.get_alarms()["influx"]:
                poll_seconds = MIN_RETRY_SECONDS
                self._has_work.wait(next_scan_at - time.monotonic())
            elif not self._has_work.wait(poll_seconds):  # polls for the repair of a rejection, with one line
                poll_seconds = min(2 * poll_seconds, MAX_RETRY_SECONDS)
        self._transport.close()

    def _replicate_rows(self, is_scan_due: bool) -> None:
        with open_reader(self.host.config.state, snapshot=False) as state:
            for result in self._replicator.replicate_rows(state, is_scan_due):
                self._report_progress(result)
                if self._stopping.is_set():
                    return
        self._report_progress(WriteResult(), should_commit=True)

    def _wait_for_quota(self, error: InfluxWriteError) -> None:
        self._wait_after_error(error)
        if self._stopping.is_set():
            raise error

    def _wait_after_error(self, error: Exception) -> None:
        self._report_progress(WriteResult(), str(error), should_commit=True)
        retry_after = error.retry_after if isinstance(error, InfluxWriteError) else 0
        self._stopping.wait(max(self._backoff.record_failure(), retry_after))

    def _report_progress(
        self, result: WriteResult, error_message: str | None = None, should_commit: bool = False
    ) -> None:
        """Pass the replicator's state to the agent's thread. `should_commit` applies only if it changed."""
        cursors = {table: progress.confirmed_id for table, progress in self._replicator.progress.items()}
        alarms = self._replicator.get_alarms() | ({"influx": error_message} if error_message else {})
        progress = cursors, sorted(self._replicator.stale_hours), alarms
        self.host.call_soon(partial(self._store_progress, *progress, result))
        if should_commit and progress != self._reported_progress:
            self._reported_progress = progress
            self.host.call_soon(self.host.request_commit)

    def _store_progress(
        self,
        cursors: dict[OutboxTable, int],
        stale_hours: list[int],
        alarms: dict[str, str | None],
        result: WriteResult,
    ) -> None:
        """Store the arguments. Runs on the agent's thread."""
        for table, row_id in cursors.items():
            if row_id != self._outbox.get_cursor(table):
                self._outbox.set_cursor(table, row_id)
        self._outbox.set_stale_hours(stale_hours)
        for subject, message in alarms.items():
            self.host.set_alarm(subject, message)
        if result.expired_count:
            log.warning("InfluxDB refused %d lines that are older than its retention", result.expired_count)
            self._counters.increment("influx_refused", result.expired_count)
        for line, reason in filter(None, [result.expired_sample, *result.rejections.values()]):
            self._rejects.add_reject(int(time.time()), "InfluxDB", reason, line)
