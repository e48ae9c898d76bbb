"""The slow steps of an update. They run on a worker thread and never write to the state database."""

import threading
from dataclasses import dataclass

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.inference.metadata import MODEL_FORMAT
from hazecast_edge.inference.model_file import Model, load_model, read_model_bytes
from hazecast_edge.updates.artifact_download import download_artifact
from hazecast_edge.updates.manifest import MAX_MODEL_BYTES, ArtifactRef, Manifest, compute_sha256
from hazecast_edge.updates.model_store import ArtifactStore
from hazecast_edge.updates.signatures import abbreviate_hex
from hazecast_edge.updates.verification.verify_model import VerificationRequest, verify_model


@dataclass(frozen=True)
class UpdateJob:
    config: Config
    serving_model: Model
    utc_offset: int | None
    cancel: threading.Event

    def prepare_model(self, manifest: Manifest, chunk_cache: dict[str, bytes]) -> tuple[Model, str]:
        """Download, verify and store the model of `manifest`. Return it with the reason for the verdict.

        Raises BadMessageError to refuse the release. Any other exception may be transient.
        """
        if (artifact := manifest.artifact) is None:
            return load_model(self.config.model), "serving the configured model"
        model, detail = self.serving_model, "as before"
        if artifact.sha256 != self.serving_model.sha256:
            check_artifact(artifact, "model", MAX_MODEL_BYTES, MODEL_FORMAT)
            data = self._read_local_model(artifact.sha256) or download_artifact(
                self.config.broker, manifest, chunk_cache, self.cancel
            )
            baseline = self.serving_model.data if manifest.backtest else None
            comparison = verify_model(
                VerificationRequest(data, self.config, self.utc_offset, baseline), self.cancel
            )
            if comparison and comparison.clearly_worse:
                raise BadMessageError(f"the model is clearly worse than the serving one: {comparison}")
            detail = str(
                comparison
                or ("with too few stored hours for a backtest" if baseline else "without a backtest")
            )
            model = Model(data)
        ArtifactStore.from_config(self.config).write_artifact(model.data)
        return model, f"serving model {abbreviate_hex(model.sha256)}, {detail}"

    def find_regression(self, previous_sha256: str | None, first_origin: int) -> str | None:
        """Return a description if the serving model is clearly worse than its predecessor, else None.

        Both are backtested from `first_origin`. The default predecessor is the configured model.
        """
        baseline = (previous_sha256 and self._read_local_model(previous_sha256)) or read_model_bytes(
            self.config.model
        )
        request = VerificationRequest(self.serving_model.data, self.config, None, baseline, first_origin)
        comparison = verify_model(request, self.cancel)
        return f"clearly lost live: {comparison}" if comparison and comparison.clearly_worse else None

    def _read_local_model(self, sha256: str) -> bytes | None:
        configured = read_model_bytes(self.config.model)
        if compute_sha256(configured) == sha256:
            return configured
        return ArtifactStore.from_config(self.config).read_artifact(sha256)


def check_artifact(artifact: ArtifactRef, noun: str, max_bytes: int, max_format: int) -> None:
    """Refuse an unsupported size or format before the download starts."""
    if artifact.size > max_bytes:
        raise BadMessageError(f"the {noun} is oversized: {artifact.size:,} bytes, of at most {max_bytes:,}")
    if artifact.format > max_format:
        raise BadMessageError(f"the {noun} has the newer format {artifact.format}; upgrade Hazecast here")
