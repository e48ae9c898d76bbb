"""`hazecast keygen`."""

from pathlib import Path

import click

from hazecast_edge.cli._options import DIRECTORY


@click.command("keygen")
@click.option(
    "--out",
    "output_directory",
    metavar="DIR",
    type=DIRECTORY,
    required=True,
    help="The directory for the key files.",
)
def command(output_directory: Path) -> None:
    """Generate the key pair that signs model updates."""
    from hazecast_edge.updates.signatures import abbreviate_hex, read_public_key
    from hazecast_trainer.fleet.keys import generate_key_pair

    private_path, public_path = generate_key_pair(output_directory)
    click.echo(f"Generated the key {abbreviate_hex(read_public_key(public_path))}.")
    click.echo(f"{private_path} signs releases. Keep it secret, off the devices, and backed up.")
    click.echo(f"{public_path} goes on each device: hazecast-edge run --trust {public_path.name}")
