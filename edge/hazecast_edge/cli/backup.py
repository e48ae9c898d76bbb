"""`hazecast-edge backup`."""

from pathlib import Path

import click

from hazecast_edge.cli._options import OUTPUT_FILE, config_option, state_option


@click.command()
@state_option
@config_option
@click.option("--out", "output_file", required=True, type=OUTPUT_FILE, help="The ZIP file to write.")
def command(state: Path | None, config_file: Path | None, output_file: Path) -> None:
    """Write the whole state to one file. The agent may be running."""
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.storage.backup import write_backup

    write_backup(load_config(config_file, state=state).state, output_file)
    megabytes = output_file.stat().st_size / 1e6
    click.echo(f"Wrote {output_file} ({megabytes:,.1f} MB). `hazecast-edge restore` restores it.", err=True)
