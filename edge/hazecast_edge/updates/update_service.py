"""Installs signed releases. Decisions run on the agent's thread, and one job at a time on a worker."""

import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.net.topics import ALL_DEVICES, Topics
from hazecast_edge.service import MessageHandler, ModelHost, Service
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.outbox import Outbox
from hazecast_edge.storage.sensor_table import SensorTable
from hazecast_edge.updates.artifact_download import CorruptChunkError
from hazecast_edge.updates.handlers import ConfigHandler, ConfigValidator, ModelHandler, ReleaseHandler
from hazecast_edge.updates.manifest import MANIFEST_TYPES, ConfigManifest, Manifest
from hazecast_edge.updates.model_store import ArtifactStore
from hazecast_edge.updates.release_queue import PendingRelease, ReleaseQueue
from hazecast_edge.updates.signatures import abbreviate_hex, read_public_key
from hazecast_edge.updates.status_report import REVERTED, Outcome
from hazecast_edge.updates.status_reporter import RateLimiter, StatusReporter
from hazecast_edge.updates.update_job import UpdateJob
from hazecast_edge.updates.update_manager import UpdateManager


class UpdateService(Service):
    host: ModelHost

    def __init__(
        self,
        host: ModelHost,
        values: KeyValueStore,
        sensors: SensorTable,
        outbox: Outbox,
        validate_config: ConfigValidator,
    ) -> None:
        super().__init__(host)
        self._values = values
        pinned_keys = [read_public_key(file) for file in host.config.updates.trust]
        self._manager = UpdateManager.from_storage(values)
        self._queue = ReleaseQueue(host.config.prefix, pinned_keys, self._manager, self._report_rejection)
        self._reporter = StatusReporter(host, values, sensors, outbox, self._manager, self._queue.keyring)
        self._config_handler = ConfigHandler(host, self._manager, values, validate_config)
        self._handlers: dict[str, ReleaseHandler] = {
            Manifest.KIND: ModelHandler(host, self._manager),
            ConfigManifest.KIND: self._config_handler,
        }
        self._rejection_limiter = RateLimiter(time.monotonic)
        self._job: UpdateJob | None = None
        self._job_release: PendingRelease | None = None  # None while the job is a daily comparison
        self._needs_pruning = True  # the model store may hold files that are no longer installed

    def get_subscriptions(self) -> Mapping[str, MessageHandler]:
        """Return the keys topic first, so that a new device applies revocations before it sees a release."""
        if not self.host.config.updates.trust:
            return {}
        prefix = self.host.config.prefix
        return {Topics(prefix).keys_topic: self._on_key_log} | {
            Topics(prefix, manifest_type.KIND).format_manifest_topic(audience): partial(
                self._on_manifest, manifest_type, audience
            )
            for manifest_type in MANIFEST_TYPES.values()
            for audience in (self.host.device_name, ALL_DEVICES)
        }

    def on_connect(self) -> None:
        self._config_handler.confirm_config()
        self._queue.cancel_retry_delays()
        self._reporter.publish_status()

    def on_hour_closed(self, hour: int) -> None:
        self._manager.record_closed_hour(hour)

    def on_tick(self) -> None:
        self._config_handler.revert_if_unreachable()
        self._schedule_work()
        self._reporter.publish_if_due()

    def on_model_failure(self, error: Exception) -> None:
        if self._manager.state.models:
            self._revert_model(f"failed: {error}")

    def stop(self) -> None:
        self._cancel_job()

    def _on_key_log(self, _topic: str, key_log: bytes) -> None:
        if description := self._queue.receive_key_log(key_log):
            self._commit_verdict("accepted", description, None)
        self._schedule_work()

    def _on_manifest(self, manifest_type: type[Manifest], audience: str, _topic: str, payload: bytes) -> None:
        self._queue.receive_manifest(audience, payload, manifest_type)
        self._schedule_work()

    def _report_rejection(self, reason: str, sequence: int | None, kind: str) -> None:
        """Report without a commit and at a limited rate, because any client of the broker can cause this."""
        if self._rejection_limiter.try_acquire():
            self._manager.record_verdict("refused", reason, sequence, kind)
            self._reporter.publish_status()

    def _schedule_work(self) -> None:
        """Cancel a superseded job, or else start the most urgent of installing, pruning and comparing."""
        release, models = self._queue.get_due_release(time.monotonic()), self._manager.state.models
        if self._job:
            if release is not self._job_release:
                self._cancel_job()
        elif release:
            handler = self._handlers[release.manifest.KIND]
            self._start_job(
                release,
                lambda job: handler.prepare_release(job, release.manifest, release.chunk_cache),
                partial(self._finish_release, release),
            )
        elif self._needs_pruning:
            self._needs_pruning = False
            ArtifactStore.from_config(self.host.config).prune_models([model.sha256 for model in models])
        elif models and models[0].is_comparison_due(closed_hour := self._values.closed_hour):
            previous_sha256, first_origin = (
                models[1].sha256 if models[1:] else None,
                models[0].first_origin or 0,
            )
            self._start_job(
                None,
                lambda job: job.find_regression(previous_sha256, first_origin),
                partial(self._finish_comparison, closed_hour),
            )

    def _start_job[T](
        self,
        release: PendingRelease | None,
        work: Callable[[UpdateJob], T],
        on_done: Callable[[Future[T]], None],
    ) -> None:
        """Run `work` on a worker thread, and then `on_done` on the agent's thread unless it was cancelled."""
        host, future = self.host, Future[T]()
        job = UpdateJob(host.config, host.model, self._values.utc_offset, threading.Event())
        self._job, self._job_release = job, release

        def run_job() -> None:
            try:
                future.set_result(work(job))
            except Exception as error:
                future.set_exception(error)
            host.call_soon(finish_job)

        def finish_job() -> None:
            self._job, self._needs_pruning = None, True
            if not job.cancel.is_set():
                on_done(future)
            self._schedule_work()

        threading.Thread(target=run_job, name="update", daemon=True).start()

    def _cancel_job(self) -> None:
        if self._job:
            self._job.cancel.set()

    def _finish_release(self, release: PendingRelease, prepared: Future[Any]) -> None:
        sequence, kind = release.manifest.sequence, release.manifest.KIND
        try:
            reason = self._handlers[kind].install_release(release.manifest, prepared.result())
        except Exception as error:
            if isinstance(error, sqlite3.Error) and not prepared.exception():
                raise
            if isinstance(error, BadMessageError):
                self._queue.resolve_release(release, accepted=False)
            else:
                release.schedule_retry(time.monotonic())
            is_refused = isinstance(error, BadMessageError | CorruptChunkError)
            self._commit_verdict(
                "refused" if is_refused else "waiting", str(error) or repr(error), sequence, kind
            )
            return
        self._queue.resolve_release(release, accepted=True)
        if reason:
            self._commit_verdict("accepted", reason, sequence, kind)
        else:
            self.host.commit()

    def _finish_comparison(self, closed_hour: int, regression: Future[str | None]) -> None:
        self._manager.record_comparison(closed_hour)
        error = regression.exception()
        if isinstance(error, BadMessageError):
            self._revert_model(f"failed: {error}")
        elif not error and (description := regression.result()):
            self._revert_model(description)

    def _revert_model(self, failure: str) -> None:
        self._cancel_job()  # a running job uses the failed model as its baseline
        failed = self._manager.remove_serving_model()
        self.host.switch_model(self._manager.load_newest_valid_model(self.host.config))
        self._needs_pruning = True
        serving_hash, failed_hash = abbreviate_hex(self.host.model.sha256), abbreviate_hex(failed.sha256)
        reason = f"{REVERTED} model {serving_hash}, as {failed_hash} {failure}"
        self._commit_verdict("returned", reason, failed.sequence)

    def _commit_verdict(
        self, outcome: Outcome, reason: str, sequence: int | None, kind: str = Manifest.KIND
    ) -> None:
        """Commit the update state, the serving model's hash and its reset adaptation in one transaction."""
        self._manager.record_verdict(outcome, reason, sequence, kind)
        self.host.commit()
        self._reporter.publish_status()
