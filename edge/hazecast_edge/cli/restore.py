"""`hazecast-edge restore`."""

from pathlib import Path

import click

from hazecast_edge.cli._options import INPUT_FILE, config_option, state_option


@click.command()
@click.argument("backup", type=INPUT_FILE)
@state_option
@config_option
def command(backup: Path, state: Path | None, config_file: Path | None) -> None:
    """Replace the state with BACKUP. Stop the agent first. The previous database is kept."""
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.storage.backup import restore_backup

    state_directory = load_config(config_file, state=state).state
    quarantine_directory = restore_backup(backup, state_directory)
    detail = f" The previous database is now in {quarantine_directory}." if quarantine_directory else ""
    click.echo(f"Restored {backup} to {state_directory}.{detail}", err=True)
