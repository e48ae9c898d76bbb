"""Finds the fleet's serving model, and the period and inputs on which to compare a new model with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.overlay import apply_overlay, parse_overlay
from hazecast_edge.config.site import STARTER, Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook, decode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.model_file import Model, read_model_bytes
from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.storage.database import DATABASE_FILE
from hazecast_edge.storage.state import open_reader
from hazecast_edge.updates.manifest import ConfigManifest, compute_sha256
from hazecast_edge.updates.signatures import Signer, abbreviate_hex
from hazecast_edge.updates.status_report import StatusReport
from hazecast_edge.updates.verification.verify_model import VerificationRequest, verify_model
from hazecast_trainer.fleet.publisher import ReleasePublisher, open_publishers
from hazecast_trainer.fleet.targets import Target

MIN_HOLDOUT_DAYS = 5  # scores every lead from at least a day of origins


def list_trusting_reports(targets: Sequence[Target]) -> list[StatusReport]:
    """Return the statuses of the devices in `targets` that trust the signing key."""
    return [
        report
        for publisher, devices in targets
        for name, report in publisher.snapshot.reports.items()
        if (name in devices or not devices) and publisher.signer.key in report.keys
    ]


def find_serving_model(targets: Sequence[Target]) -> Model:
    """Return the model that most devices of `targets` report, else the released or configured one."""
    publishers = [target.publisher for target in targets]
    if device_counts := Counter(report.model_sha256 for report in list_trusting_reports(targets)):
        return Model(_fetch_model_bytes(publishers, device_counts.most_common(1)[0][0]))
    if (release := publishers[0].releases.get(ALL_DEVICES)) and release.statement.artifact:
        return Model(_fetch_model_bytes(publishers, release.statement.artifact.sha256))
    return Model(read_model_bytes(publishers[0].config.model))


def fetch_site_configs(config: Config, signer: Signer) -> dict[str, Config]:
    """Return `config` with each site's remote configuration applied, by prefix."""
    site_configs = {}
    with open_publishers(config, signer, ConfigManifest) as publishers:
        for publisher in publishers:
            release, data = publisher.releases.get(ALL_DEVICES), None
            if release and release.statement.artifact:
                data = publisher.fetch_artifact(release.statement.artifact.sha256)
            site_config = publisher.config
            site_configs[site_config.prefix] = (
                apply_overlay(site_config, parse_overlay(data)) if data else site_config
            )
    return site_configs


def merge_site_configs(config: Config, site_configs: Mapping[str, Config]) -> Config:
    """Return the configuration with which to read the history of all sites."""
    if not config.has_wildcard:
        return site_configs[config.prefix]
    quantities = {name: each for site in site_configs.values() for name, each in site.quantities.items()}
    return msgspec.structs.replace(
        next(iter(site_configs.values())), prefix=config.prefix, quantities=quantities
    )


def find_holdout_start(table: HourlyTable, serving_model: Model, holdout_days: int) -> int | None:
    """Return the first holdout hour (Unix seconds), or None if there are under `MIN_HOLDOUT_DAYS` of data.

    The holdout is the newest hours after the training period of `serving_model`, and at most a third of
    `table`. Only hours with data count, so an outage does not shrink it.
    """
    valid_hours = table.hours[~np.isnan(table.get_column("pm25")).all(axis=0)]
    if not len(valid_hours):
        raise UserError("The history contains no valid PM2.5. `hazecast inspect` shows what was read.")
    holdout = valid_hours[-min(holdout_days * DAY // HOUR, len(valid_hours) // 3 + 1) :]
    holdout = holdout[holdout >= (serving_model.info.trained_until or 0)]
    return int(holdout[0]) if len(holdout) * HOUR >= MIN_HOLDOUT_DAYS * DAY else None


def find_state_directories(sources: Sequence[str]) -> list[Path]:
    """Return those of the history `sources` that are an agent's state."""
    return [Path(source) for source in sources if (Path(source) / DATABASE_FILE).is_file()]


def read_stored_outlooks(state_directories: Sequence[Path], config: Config) -> list[Outlook]:
    """Return the outlooks of the state that has the most. Issues of several locations cannot be mixed."""
    messages: list[bytes] = []
    for directory in state_directories:
        with open_reader(directory) as state:
            messages = max(messages, state.outlooks.list_since(0), key=len)
    return [decode_outlook(message, config.known_quantities) for message in messages]


def check_serving_inputs(
    serving_model: Model, holdout: HourlyTable, outlooks: Sequence[Outlook], devices_have_outlook: bool
) -> None:
    """Raise `UserError` if `serving_model` would be scored without an input that it gets on the devices."""
    metadata = serving_model.info
    missing = [name for name in metadata.channels if name not in holdout.quantities]
    has_outlook = any(holdout.start - DAY <= outlook.issued < holdout.end for outlook in outlooks)
    if (devices_have_outlook or metadata.outlook_channels) and not has_outlook:
        missing.append("weather outlooks")
    if missing:
        raise UserError(
            f"The serving model gets {', '.join(missing)}, which this history lacks for the holdout, so the "
            "comparison would be unfair. Give a device's state directory (or a copy) as the history, or add "
            "--outlook with the output of `hazecast outlook` or `hazecast-edge export outlooks`."
        )


def _fetch_model_bytes(publishers: Sequence[ReleasePublisher], sha256: str) -> bytes:
    """Return the model with this hash, from a local file or else from the broker."""
    config = publishers[0].config
    for name in (STARTER, config.model):
        if compute_sha256(data := read_model_bytes(name)) == sha256:
            return data
    if stored := publishers[0].artifact_store.read_artifact(sha256):
        return stored
    for publisher in publishers:
        if downloaded := publisher.fetch_artifact(sha256):
            try:
                verify_model(VerificationRequest(downloaded, config))
            except BadMessageError as error:
                raise UserError(f"Cannot use the broker's model: {error}. Give one with --serving.") from None
            return downloaded
    raise UserError(
        f"The devices serve model {abbreviate_hex(sha256)}, "
        "which is neither on this machine nor on the broker. Give its file with --serving."
    )
