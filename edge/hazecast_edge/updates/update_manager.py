"""The owner of the update state, and the selection of the model to serve."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import STARTER, Config
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import DAY
from hazecast_edge.inference.model_file import Model, load_model, read_model_bytes
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.updates.manifest import ConfigManifest, Manifest, compute_sha256
from hazecast_edge.updates.model_store import ArtifactStore, CrashGuardedModel, consume_crash_marker
from hazecast_edge.updates.signatures import abbreviate_hex
from hazecast_edge.updates.status_report import Outcome, Verdict
from hazecast_edge.updates.update_state import InstalledConfig, InstalledModel, SequenceMark, UpdateState

log = logging.getLogger(__name__)

MAX_INSTALLED_MODELS = 3
MAX_CRASHES = 3
MAX_REASON_LENGTH = 300
MONITORING_DURATION = 14 * DAY


class UpdateManager:
    """Makes every change to the update state, and passes each new state to `save`.

    It never commits, so a change becomes durable in the same transaction as the model switch it describes.
    """

    def __init__(
        self, state: UpdateState | None = None, save: Callable[[UpdateState], None] | None = None
    ) -> None:
        self._state, self._save = state or UpdateState(), save

    @classmethod
    def from_storage(cls, values: KeyValueStore) -> Self:
        """Return a manager that reads its state from `values` and writes each change back."""

        def save_state(state: UpdateState) -> None:
            values.update_state = msgspec.to_builtins(state)

        return cls(msgspec.convert(values.update_state, UpdateState), save_state)

    @property
    def state(self) -> UpdateState:
        return self._state

    def add_key_lists(self, key_lists: Iterable[bytes]) -> None:
        self._update_state(key_lists=(*self._state.key_lists, *key_lists))

    def record_sequence(self, key: str, manifest: Manifest, accepted: bool) -> None:
        """Record the decision on `manifest`, so that neither it nor an older release is tried again."""
        new_mark = SequenceMark(key, manifest.audience, accepted, manifest.sequence, manifest.KIND)
        if new_mark not in self._state.marks:
            others = (
                mark for mark in self._state.marks if replace(mark, sequence=manifest.sequence) != new_mark
            )
            self._update_state(marks=(*others, new_mark))

    def record_verdict(
        self, outcome: Outcome, reason: str, sequence: int | None, kind: str = Manifest.KIND
    ) -> None:
        """Log the verdict and keep it for the status report."""
        verdict = Verdict(int(time.time()), outcome, sanitize_text(reason[:MAX_REASON_LENGTH]), sequence)
        is_config = kind == ConfigManifest.KIND
        self._update_state(**{"config_verdict" if is_config else "verdict": verdict})
        subject = ("Configuration" if is_config else "Update") + (f" {sequence}" if sequence else "")
        level = logging.INFO if outcome == "accepted" else logging.WARNING
        log.log(level, "%s %s: %s", subject, outcome, verdict.reason)

    def set_configs(self, *configs: InstalledConfig) -> None:
        """Replace the installed remote configurations. The first is in force from the next rebuild."""
        self._update_state(configs=configs)

    def install_model(self, manifest: Manifest) -> None:
        """Make the model of `manifest` the serving one, and keep its predecessors as fallbacks."""
        if manifest.artifact is None:
            self._update_state(models=())
            return
        sha256, models = manifest.artifact.sha256, self._state.models
        hashes = [model.sha256 for model in models]
        if manifest.rollback:  # a model that was rolled back must not become a fallback
            fallbacks = models[hashes.index(sha256) + 1 :] if sha256 in hashes else ()
        else:
            fallbacks = tuple(model for model in models if model.sha256 != sha256)
        installed = InstalledModel(sha256, manifest.sequence, is_monitored=not manifest.rollback)
        self._update_state(models=(installed, *fallbacks)[:MAX_INSTALLED_MODELS])

    def remove_serving_model(self) -> InstalledModel:
        """Remove and return the serving model. Requires that one is installed."""
        removed, *fallbacks = self._state.models
        self._update_state(models=tuple(fallbacks))
        return removed

    def record_closed_hour(self, hour: int) -> None:
        """Record that the serving model ran for `hour` without a crash."""
        if models := self._state.models:
            self._update_serving_model(first_origin=models[0].first_origin or hour, crash_count=0)

    def record_comparison(self, closed_hour: int) -> None:
        """Record that the serving model was compared with its predecessor at `closed_hour`."""
        monitored_until = (self._state.models[0].first_origin or 0) + MONITORING_DURATION
        self._update_serving_model(compared_at=closed_hour, is_monitored=closed_hour < monitored_until)

    def record_startup(self, configured: str, has_crashed: bool) -> None:
        """Drop the installed models if the `configured` one has changed, and count a crash in the model."""
        if self._state.models and configured != self._state.configured:
            reason = "the device was started with another --model, which serves until the next release"
            self.record_verdict("returned", reason, self._state.models[0].sequence)
            self._update_state(models=())
        self._update_state(configured=configured)
        if has_crashed and self._state.models:
            self._update_serving_model(crash_count=self._state.models[0].crash_count + 1)

    def load_newest_valid_model(self, config: Config) -> Model:
        """Return the newest installed model that works, or else the configured one. Removes the failures."""
        while self._state.models:
            newest = self._state.models[0]
            if (data := ArtifactStore.from_config(config).read_artifact(newest.sha256)) is None:
                failure = "is damaged on this disk"
                self.allow_retry(Manifest.KIND, newest.sequence)
            elif newest.crash_count >= MAX_CRASHES:
                failure = f"ended the agent {newest.crash_count} times in a row"
            else:
                try:
                    model = CrashGuardedModel(data, config.state)
                    model.check_vectors()
                    return model
                except UserError as error:
                    failure = f"no longer loads: {error}"
            self.record_verdict(
                "returned", f"model {abbreviate_hex(newest.sha256)} {failure}", newest.sequence
            )
            self.remove_serving_model()
        return load_model(config.model)

    def allow_retry(self, kind: str, sequence: int) -> None:
        """Let release `sequence`, but no older one, be accepted again."""
        marks = (
            replace(mark, sequence=sequence - 1) if (mark.kind, mark.sequence) == (kind, sequence) else mark
            for mark in self._state.marks
        )
        self._update_state(marks=tuple(marks))

    def _update_serving_model(self, **changes: Any) -> None:
        serving, *fallbacks = self._state.models
        self._update_state(models=(replace(serving, **changes), *fallbacks))

    def _update_state(self, **changes: Any) -> None:
        previous, self._state = self._state, replace(self._state, **changes)
        if self._save and self._state != previous:
            self._save(self._state)


def load_serving_model(config: Config, values: KeyValueStore) -> Model:
    """Return the model to start with: the newest update, unless `config` names another model since then."""
    manager = UpdateManager.from_storage(values)
    # The starter is identified by name, because a software upgrade changes its hash without the user asking.
    configured = STARTER if config.model == STARTER else compute_sha256(read_model_bytes(config.model))
    manager.record_startup(configured, has_crashed=consume_crash_marker(config.state))
    return manager.load_newest_valid_model(config)
