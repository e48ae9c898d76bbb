"""Publishes a model or a configuration, rolls it back, and withdraws it if devices refuse it."""

from collections.abc import Sequence

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.overlay import apply_overlay, parse_overlay
from hazecast_edge.config.site import Config
from hazecast_edge.inference.model_file import Model
from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.manifest import (
    CONFIG_FORMAT,
    MAX_MODEL_BYTES,
    ArtifactRef,
    Manifest,
    compute_sha256,
    split_chunks,
)
from hazecast_edge.updates.verification.verify_model import VerificationRequest, verify_model
from hazecast_trainer.fleet.publisher import ReleasePublisher
from hazecast_trainer.fleet.targets import Target

MAX_ROLLBACK_STEPS = 5

# An artifact, then its predecessors. None is a device's local model or configuration.
type Lineage = tuple[ArtifactRef | None, ...]


def validate_model(model_bytes: bytes, config: Config) -> None:
    """Raise `UserError` for a model that every device would reject after downloading it."""
    if len(model_bytes) > MAX_MODEL_BYTES:
        raise UserError(f"The model is over {MAX_MODEL_BYTES // 2**20} MiB, the most that a device accepts.")
    try:
        verify_model(VerificationRequest(model_bytes, config))
    except BadMessageError as error:
        raise UserError(
            f"Nothing was published, because every device would reject the model: {error}"
        ) from None


def validate_config_file(data: bytes, name: str) -> None:
    """Raise `UserError` for a remote configuration that every device would reject."""
    settings = parse_overlay(data, name)
    try:
        apply_overlay(Config(timezone="UTC"), settings)  # each device may supply the zone of its dates
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def publish_artifact(
    publisher: ReleasePublisher, data: bytes, devices: Sequence[str] = (), backtest: bool = True
) -> list[Manifest]:
    """Release a file to `devices`, or to all if there are none, and return a manifest per audience."""
    publisher.artifact_store.write_artifact(data)
    artifact_format = _read_model_format(data) if publisher.manifest_type is Manifest else CONFIG_FORMAT
    artifact = ArtifactRef(compute_sha256(data), len(data), artifact_format)
    fleet_lineage = _get_lineage(publisher, ALL_DEVICES)
    lineage = fleet_lineage if fleet_lineage[0] == artifact else (artifact, *fleet_lineage)
    lineages = dict.fromkeys(devices or [ALL_DEVICES], lineage)
    return _publish_release(publisher, lineages, backtest, rollback=False)


def roll_back_releases(targets: Sequence[Target]) -> dict[ReleasePublisher, list[Manifest]]:
    """Release the previous artifact, and return each site's manifests.

    The audience is the targets' devices, or else the devices that have a staged release, or else all devices.
    """
    plans = {publisher: _plan_rollback(publisher, devices) for publisher, devices in targets}
    staged_plans = {publisher: plan for publisher, plan in plans.items() if ALL_DEVICES not in plan}
    plans = {publisher: plan for publisher, plan in (staged_plans or plans).items() if all(plan.values())}
    if not plans:
        raise UserError(
            "No earlier release is known to roll back to. Publish the required file, a model with --now."
        )
    return {
        publisher: _publish_release(publisher, plan, backtest=False, rollback=True)
        for publisher, plan in plans.items()
    }


def get_newest_sequence(publishers: Sequence[ReleasePublisher]) -> int:
    """Return the sequence of the newest release that a rollback would change, or 0."""
    manifests = [release.statement for publisher in publishers for release in publisher.releases.values()]
    return max((each.sequence for each in manifests if each.earlier or each.is_withdrawal), default=0)


def _plan_rollback(publisher: ReleasePublisher, devices: Sequence[str]) -> dict[str, Lineage]:
    fleet_artifact = _get_lineage(publisher, ALL_DEVICES)[0]
    manifests = {audience: release.statement for audience, release in publisher.releases.items()}
    # A withdrawal has already gone back one step, so a rollback only completes it.
    withdrawn = [
        audience
        for audience, manifest in manifests.items()
        if manifest.is_withdrawal and (audience in devices or manifest.artifact == fleet_artifact)
    ]
    staged_devices = [
        audience
        for audience, manifest in manifests.items()
        if manifest.artifact != fleet_artifact and not manifest.rollback
    ]
    return {
        audience: _get_lineage(publisher, audience)[audience not in withdrawn :]
        for audience in devices or staged_devices or withdrawn or [ALL_DEVICES]
    }


def withdraw_refused_releases(publisher: ReleasePublisher) -> list[Manifest]:
    """Offer the previous artifact wherever the current one was refused, and return the new manifests.

    Otherwise a device with an empty state, which cannot backtest, would accept it. The fleet's release is
    replaced unless most verdicts accept it; then only the devices that refused it get the previous one.
    """
    lineages: dict[str, Lineage] = {}
    for audience, (key, manifest) in publisher.releases.items():
        verdicts = {
            device: verdict
            for device, report in publisher.snapshot.reports.items()
            if key in report.keys and (verdict := publisher.snapshot.get_verdict(device, manifest.sequence))
        }
        refusing_devices = [device for device, verdict in verdicts.items() if verdict.is_rejection]
        accepted_count = sum(verdict.outcome == "accepted" for verdict in verdicts.values())
        if refusing_devices and not manifest.rollback and manifest.earlier:
            audiences = refusing_devices if accepted_count > len(refusing_devices) else [audience]
            lineages |= {
                name: manifest.earlier
                for name in audiences
                if name == audience or name not in publisher.releases
            }
    return _publish_release(publisher, lineages, backtest=True, rollback=True) if lineages else []


def _read_model_format(data: bytes) -> int:
    """Return the file's own format, so that a device with an older Hazecast accepts an older format."""
    return Model(data).info.format


def _get_lineage(publisher: ReleasePublisher, audience: str) -> Lineage:
    release = publisher.releases.get(audience) or publisher.releases.get(ALL_DEVICES)
    return (release.statement.artifact, *release.statement.earlier) if release else (None,)


def _publish_release(
    publisher: ReleasePublisher, lineages: dict[str, Lineage], backtest: bool, rollback: bool
) -> list[Manifest]:
    """Publish keys, chunks and manifests. In this order, an interruption breaks no release."""
    publisher.publish_key_log()
    artifacts = {lineage[0] for lineage in lineages.values()}
    chunk_hashes = {artifact: _publish_chunks(publisher, artifact) for artifact in artifacts}
    sequence = publisher.compute_next_sequence()
    manifests = [
        publisher.manifest_type(
            publisher.config.prefix,
            sequence,
            audience,
            artifact,
            chunk_hashes[artifact],
            tuple(predecessors[:MAX_ROLLBACK_STEPS]),
            backtest,
            rollback,
        )
        for audience, (artifact, *predecessors) in lineages.items()
    ]
    for manifest in manifests:
        publisher.publish_manifest(publisher.signer, manifest)
    if ALL_DEVICES in lineages:
        for device in publisher.snapshot.manifests.keys() - lineages.keys():
            publisher.client.publish(publisher.topics.format_manifest_topic(device), b"", retain=True)
            del publisher.snapshot.manifests[device]
    return manifests


def _publish_chunks(publisher: ReleasePublisher, artifact: ArtifactRef | None) -> tuple[str, ...]:
    """Return the hashes of the chunks of `artifact` on the broker, or () if it is unavailable.

    Only files in the local store are sent, so a forged lineage cannot introduce one.
    """
    if artifact is None:
        return ()
    if data := publisher.artifact_store.read_artifact(artifact.sha256):
        chunks = split_chunks(data)
        for index, chunk in enumerate(chunks):
            publisher.client.publish(
                publisher.topics.format_chunk_topic(artifact.sha256, index), chunk, retain=True
            )
        publisher.client.flush()
        return tuple(map(compute_sha256, chunks))
    trusted = (manifest for key, manifest in publisher.retained_releases if key in publisher.keyring.trusted)
    return next((manifest.chunks for manifest in trusted if manifest.artifact == artifact), ())


def delete_unreferenced_chunks(publisher: ReleasePublisher) -> None:
    """Delete the files of replaced releases. Call it last, because a withdrawal needs the previous one."""
    retained = publisher.verify_lines(publisher.snapshot.manifests.values(), publisher.manifest_type).values()
    referenced = {manifest.artifact.sha256 for _, manifest in retained if manifest.artifact}
    chunk_counts = publisher.snapshot.chunk_counts | {
        manifest.artifact.sha256: len(manifest.chunks)
        for _, manifest in publisher.retained_releases
        if manifest.artifact and manifest.chunks
    }
    for sha256 in chunk_counts.keys() - referenced:
        # A snapshot finds a file by chunk 0. Deleting it last lets a later run finish the cleanup.
        for index in reversed(range(chunk_counts[sha256])):
            publisher.client.publish(publisher.topics.format_chunk_topic(sha256, index), b"", retain=True)
    publisher.client.flush()
