"""The steps of an update that depend on the kind of artifact."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.overlay import MAX_OVERLAY_BYTES, apply_overlay, parse_overlay, summarize_overlay
from hazecast_edge.config.site import Config
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import MINUTE
from hazecast_edge.inference.model_file import Model
from hazecast_edge.service import ModelHost
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.updates.artifact_download import download_artifact
from hazecast_edge.updates.manifest import CONFIG_FORMAT, ConfigManifest, Manifest
from hazecast_edge.updates.remote_config import revert_config
from hazecast_edge.updates.signatures import abbreviate_hex
from hazecast_edge.updates.update_job import UpdateJob, check_artifact
from hazecast_edge.updates.update_manager import MAX_REASON_LENGTH, UpdateManager
from hazecast_edge.updates.update_state import InstalledConfig

CONFIRMATION_TIMEOUT = 10 * MINUTE  # for an agent to subscribe with a new configuration

type ConfigValidator = Callable[[Config], None]  # raises UserError if the agent cannot run with it


class ReleaseHandler(Protocol):
    """Both methods raise BadMessageError to refuse the release. Any other exception may be transient."""

    def prepare_release(self, job: UpdateJob, manifest: Manifest, chunk_cache: dict[str, bytes]) -> Any:
        """Download and validate the artifact, on a worker thread."""

    def install_release(self, manifest: Manifest, prepared: Any) -> str | None:
        """Switch to the result of `prepare_release`, in the open transaction. Return the verdict's reason.

        None keeps the last verdict, which after a withdrawal says why the release was refused.
        """


class ModelHandler:
    def __init__(self, host: ModelHost, manager: UpdateManager) -> None:
        self._host, self._manager = host, manager

    def prepare_release(
        self, job: UpdateJob, manifest: Manifest, chunk_cache: dict[str, bytes]
    ) -> tuple[Model, str]:
        return job.prepare_model(manifest, chunk_cache)

    def install_release(self, manifest: Manifest, prepared: tuple[Model, str]) -> str | None:
        model, reason = prepared
        is_unchanged = model.sha256 == self._host.model.sha256
        try:
            self._host.switch_model(model)
        except UserError as error:
            raise BadMessageError(error) from None
        self._manager.install_model(manifest)
        return None if is_unchanged and manifest.is_withdrawal else reason


class _ValidatedConfig(NamedTuple):
    text: str
    record: InstalledConfig


class ConfigHandler:
    """Installs a configuration and has the agent rebuilt. The next agent's handler confirms it."""

    def __init__(
        self, host: ModelHost, manager: UpdateManager, values: KeyValueStore, validate: ConfigValidator
    ) -> None:
        self._host, self._manager, self._values, self._validate = host, manager, values, validate
        self._texts = values.remote_configs  # the worker thread must not read the database
        configs = manager.state.configs
        self._unconfirmed = configs[0] if configs and not configs[0].is_confirmed else None
        self._confirmation_deadline = host.clock.monotonic() + CONFIRMATION_TIMEOUT

    def prepare_release(
        self, job: UpdateJob, manifest: Manifest, chunk_cache: dict[str, bytes]
    ) -> _ValidatedConfig | None:
        if (artifact := manifest.artifact) is None:
            return None
        check_artifact(artifact, "configuration", MAX_OVERLAY_BYTES, CONFIG_FORMAT)
        data = self._texts.get(artifact.sha256, "").encode() or download_artifact(
            job.config.broker, manifest, chunk_cache, job.cancel
        )
        try:
            settings = parse_overlay(data)
            self._validate(apply_overlay(self._host.local_config, settings))
        except (UserError, ValueError) as error:
            raise BadMessageError(error) from None
        summary = sanitize_text(summarize_overlay(settings)[:MAX_REASON_LENGTH]) or "no settings"
        return _ValidatedConfig(data.decode(), InstalledConfig(artifact.sha256, manifest.sequence, summary))

    def install_release(self, manifest: Manifest, prepared: _ValidatedConfig | None) -> str | None:
        last_good = [config for config in self._manager.state.configs if config.is_confirmed][:1]
        if prepared and last_good and prepared.record.sha256 == last_good[0].sha256 and not self._unconfirmed:
            self._manager.set_configs(replace(last_good[0], sequence=manifest.sequence))
            return None if manifest.is_withdrawal else f"{_describe_config(last_good[0])}, as before"
        if prepared or self._manager.state.configs:
            self._unconfirmed = None
            self._host.request_rebuild()
        if not prepared:
            self._manager.set_configs()
            self._values.remote_configs = {}
            return None if manifest.is_withdrawal and not last_good else "only the local file is in force"
        self._manager.set_configs(prepared.record, *last_good)
        kept_texts = {config.sha256: self._texts.get(config.sha256, "") for config in last_good}
        self._values.remote_configs = kept_texts | {prepared.record.sha256: prepared.text}
        return None

    def confirm_config(self) -> None:
        """Accept the configuration that this agent started with, now that it has subscribed."""
        if config := self._unconfirmed:
            self._unconfirmed = None
            fallbacks = self._manager.state.configs[1:]
            self._manager.set_configs(replace(config, is_confirmed=True, start_count=0), *fallbacks)
            reason = f"{_describe_config(config)}: {config.summary}"
            self._manager.record_verdict("accepted", reason, config.sequence, ConfigManifest.KIND)
            self._host.commit()

    def revert_if_unreachable(self) -> None:
        """Fall back if the agent cannot subscribe, because no rollback could reach it."""
        if self._unconfirmed and self._host.clock.monotonic() > self._confirmation_deadline:
            self._unconfirmed = None
            revert_config(self._manager, "was not confirmed by a connection to the broker", can_retry=True)
            self._host.request_rebuild()


def _describe_config(config: InstalledConfig) -> str:
    return f"configuration {abbreviate_hex(config.sha256)} is in force"
