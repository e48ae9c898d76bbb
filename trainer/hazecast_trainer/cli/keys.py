"""`hazecast keys`."""

from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli._options import INPUT_FILE
from hazecast_trainer.cli._releases import key_option, load_site_config, site_options, warn_if_no_recipients


@click.group("keys")
def command() -> None:
    """List and change the keys that the devices trust."""


@command.command("list")
@site_options
def list_keys(**site: Any) -> None:
    """List the keys that the devices report as trusted."""
    from hazecast_trainer.fleet.listing import format_key_table
    from hazecast_trainer.fleet.snapshot import fetch_device_statuses

    click.echo(format_key_table(fetch_device_statuses(load_site_config(**site))))


@command.command()
@click.argument("public_key", type=INPUT_FILE)
@key_option
@site_options
def add(public_key: Path, key_file: Path, **site: Any) -> None:
    """Authorize another key to publish models and configurations, but not to change keys."""
    from hazecast_edge.updates.signatures import abbreviate_hex, read_public_key, read_signer
    from hazecast_trainer.fleet.keys import add_key, check_key_change
    from hazecast_trainer.fleet.publisher import open_publishers

    key = read_public_key(public_key)
    with open_publishers(load_site_config(**site), read_signer(key_file)) as publishers:
        for publisher in publishers:
            check_key_change(publisher, new_key=key)
        for publisher in publishers:
            add_key(publisher, key)
        click.echo(f"The key {abbreviate_hex(key)} may now publish.")
        warn_if_no_recipients(publishers[0])


@command.command()
@click.argument("public_key")
@key_option
@site_options
def revoke(public_key: str, key_file: Path, **site: Any) -> None:
    """Revoke a key permanently.

    PUBLIC_KEY is its signing.pub file, or the hex prefix that `keys list` shows.
    """
    from hazecast_edge.updates.signatures import abbreviate_hex, read_signer
    from hazecast_trainer.fleet.keys import check_key_change, resolve_key, revoke_key
    from hazecast_trainer.fleet.publisher import open_publishers

    with open_publishers(load_site_config(**site), read_signer(key_file)) as publishers:
        key = resolve_key(publishers, public_key)
        for publisher in publishers:
            check_key_change(publisher)
        for publisher in publishers:
            revoke_key(publisher, key)
        click.echo(f"The key {abbreviate_hex(key)} is revoked.")
        if any(release.key == key for each in publishers for release in each.releases.values()):
            click.echo("It signed a current release. Devices keep that model until you publish again.")
        warn_if_no_recipients(publishers[0])


@command.command()
@click.argument("new_key", type=INPUT_FILE)
@key_option
@site_options
def rotate(new_key: Path, key_file: Path, **site: Any) -> None:
    """Replace --key with NEW_KEY, another signing.key file."""
    from hazecast_edge.updates.manifest import ConfigManifest
    from hazecast_edge.updates.signatures import abbreviate_hex, read_signer
    from hazecast_trainer.fleet.keys import check_key_change, rotate_key
    from hazecast_trainer.fleet.publisher import open_publishers

    config, signer, successor = load_site_config(**site), read_signer(key_file), read_signer(new_key)
    with (
        open_publishers(config, signer) as publishers,
        open_publishers(config, signer, ConfigManifest) as config_publishers,
    ):
        for publisher in publishers:
            check_key_change(publisher, new_key=successor.key)
        pairs = list(zip(publishers, config_publishers, strict=True))
        manifests = [manifest for pair in pairs for manifest in rotate_key(*pair, successor)]
        new_id, old_id = abbreviate_hex(successor.key), abbreviate_hex(signer.key)
        click.echo(f"The key {new_id} replaces {old_id}, which is revoked.")
        for manifest in manifests:
            click.echo(f"Release {manifest.sequence} is signed again.")
        warn_if_no_recipients(publishers[0])
