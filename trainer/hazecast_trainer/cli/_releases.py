"""Options and output that the fleet commands share."""

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import INPUT_FILE, broker_option, config_option
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_trainer.cli._options import combine_options, sites_option

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_edge.updates.manifest import Manifest
    from hazecast_trainer.fleet.publisher import ReleasePublisher
    from hazecast_trainer.fleet.targets import Target

EXIT_NOT_ALL_ACCEPTED = 3  # click uses 1 for errors and 2 for usage errors


def _parse_device_names(
    _context: click.Context, _option: click.Parameter, values: Sequence[str]
) -> list[str]:
    from hazecast_edge.config.site import DEFAULT_PREFIX, Config

    names = list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    try:
        for name in names:
            site, _, device = name.rpartition("/")
            Config(name=device, prefix=site or DEFAULT_PREFIX)  # validates both
    except ValueError as error:
        raise click.BadParameter(f"{error}, as `hazecast fleet` lists it.") from None
    return names


site_options = combine_options(broker_option, sites_option, config_option)
key_option = click.option(
    "--key", "key_file", type=INPUT_FILE, required=True, help="The private key (signing.key)."
)
rollout_options = combine_options(
    click.option(
        "--to",
        "devices",
        metavar="DEVICE[,...]",
        multiple=True,
        callback=_parse_device_names,
        help="Release only to these devices: NAME, or PREFIX/NAME.",
    ),
    click.option(
        "--wait/--no-wait",
        default=None,
        help="Exit with 3 unless all devices accept, or return without any verdict.  "
        "[default: await the online devices, and exit with 3 if one refuses]",
    ),
    click.option("--force", is_flag=True, help="Publish even if devices report that they distrust the key."),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, 86_400),
        default=300,
        help="How long to wait for verdicts.",
    ),
)


def load_site_config(config_file: Path | None, broker: str | None, prefix: str | None) -> Config:
    """Return the configuration that the values of `site_options` describe."""
    from hazecast_edge.config.loader import load_config

    return load_config(config_file, allow_wildcard=True, broker__url=broker, prefix=prefix)


def warn_if_no_recipients(publisher: ReleasePublisher, devices: Sequence[str] = ()) -> None:
    """Warn about each of `devices` that has not reported, and if no device trusts the signing key."""
    reports = publisher.snapshot.reports
    for name in devices:
        if name not in reports:
            similar = difflib.get_close_matches(name, reports, 1)
            suggestion = f" Did you mean {similar[0]}?" if similar else ""
            _print_warning(f"no device named {name} has reported.{suggestion}")
    if not reports:
        _print_warning(
            f"no device has reported under {publisher.config.prefix}/. If one has started, check --prefix."
        )
    elif distrusting := publisher.list_distrusting_devices(publisher.signer.key, devices):
        _print_warning(f"this key is not trusted by {', '.join(distrusting)}. See `hazecast keys list`.")


@contextmanager
def open_targets(
    config: Config, key_file: Path, manifest_type: type[Manifest], devices: Sequence[str], force: bool
) -> Iterator[list[Target]]:
    """Yield the sites and devices that the options select. Unless `force`, they must trust the key."""
    from hazecast_edge.updates.signatures import read_signer
    from hazecast_trainer.fleet.publisher import open_publishers
    from hazecast_trainer.fleet.targets import check_targets_trust_key, select_targets

    with open_publishers(config, read_signer(key_file), manifest_type) as publishers:
        targets = select_targets(publishers, devices)
        if not force:
            check_targets_trust_key(targets)
        yield targets


def release_artifact(
    targets: Sequence[Target], data: bytes, wait: bool | None, timeout: float, backtest: bool = True
) -> None:
    """Publish `data` to `targets`, and report the result."""
    from hazecast_trainer.fleet.rollout import publish_artifact

    report_withdrawals([target.publisher for target in targets])
    releases = {
        publisher: publish_artifact(publisher, data, devices, backtest) for publisher, devices in targets
    }
    report_releases(releases, wait, timeout)


def report_releases(
    releases: Mapping[ReleasePublisher, list[Manifest]], wait: bool | None, timeout: float
) -> None:
    """Print what was released and the verdicts, withdraw it where refused, and exit as `wait` specifies."""
    from hazecast_edge.net.topics import ALL_DEVICES
    from hazecast_trainer.fleet.rollout import delete_unreferenced_chunks
    from hazecast_trainer.fleet.verdicts import OFFLINE, wait_for_verdicts

    for publisher, manifests in releases.items():
        _print_manifests(publisher, manifests)
        warn_if_no_recipients(
            publisher, [each.audience for each in manifests if each.audience != ALL_DEVICES]
        )
    outcomes = set()
    for result in () if wait is False else wait_for_verdicts(releases, timeout, is_strict=bool(wait)):
        outcomes.add(result.outcome)
        click.echo(sanitize_text(": ".join(result)))
    report_withdrawals(list(releases))
    for publisher in releases:
        delete_unreferenced_chunks(publisher)
    if outcomes & {"refused", "returned"} or (wait and outcomes - {OFFLINE} != {"accepted"}):
        raise click.exceptions.Exit(EXIT_NOT_ALL_ACCEPTED)


def report_withdrawals(publishers: Sequence[ReleasePublisher]) -> None:
    """Withdraw the releases that devices report as refused, and print their replacements."""
    from hazecast_trainer.fleet.rollout import withdraw_refused_releases

    for publisher in publishers:
        if manifests := withdraw_refused_releases(publisher):
            click.echo("Withdrawing the refused release, so that no new device accepts it.")
            _print_manifests(publisher, manifests)


def _print_manifests(publisher: ReleasePublisher, manifests: list[Manifest]) -> None:
    from hazecast_edge.net.topics import ALL_DEVICES
    from hazecast_edge.updates.manifest import Manifest
    from hazecast_edge.updates.signatures import abbreviate_hex

    is_model = publisher.manifest_type is Manifest
    noun, local_file = ("model", "configured model") if is_model else ("configuration", "local configuration")
    site = f" of {publisher.config.prefix}" if publisher.snapshot.is_one_of_several else ""
    for artifact in dict.fromkeys(manifest.artifact for manifest in manifests):
        matching = [manifest for manifest in manifests if manifest.artifact == artifact]
        first, subject = matching[0], f"the {local_file}"
        if artifact:
            subject = f"{noun} {abbreviate_hex(artifact.sha256)} ({math.ceil(artifact.size / 1000):,} kB)"
        audiences = ("all devices" if each.audience == ALL_DEVICES else each.audience for each in matching)
        summary = f"{'back to ' * first.rollback}{subject} for {', '.join(audiences)}{site}"
        click.echo(sanitize_text(f"Release {first.sequence}: {summary}."))
        if artifact and not first.chunks:
            _print_warning(
                f"this machine lacks that {noun}'s file, so only devices that kept it can roll back to it."
            )


def _print_warning(message: str) -> None:
    click.echo(sanitize_text(f"Warning: {message}"), err=True)
