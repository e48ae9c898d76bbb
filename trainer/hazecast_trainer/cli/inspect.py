"""`hazecast inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_trainer.cli._options import pass_history, target_option
from hazecast_trainer.registry import IMPUTER_NAMES

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


@click.command()
@pass_history
@target_option
@click.option("--out", "output_file", type=OUTPUT_FILE, help="Write the screened hourly table here, as CSV.")
@click.option(
    "--repair", is_flag=True, help="Impute the gaps in PM2.5, and flag them in the column `filled`."
)
@click.option("--imputer", type=click.Choice(IMPUTER_NAMES), default="rmi", help="The method of --repair.")
def command(
    config: Config, history: History, target: str, output_file: Path | None, repair: bool, imputer: str
) -> None:
    """Summarize a history, and show how it was parsed.

    FILE is a table (CSV, gzip, zip, Excel, Parquet), a directory of tables, a device's state directory,
    influx+http://HOST:8086/BUCKET[/MEASUREMENT] or homeassistant+http://HOST:8123.
    """
    from hazecast_edge.data.hourly_csv import write_hourly_csv
    from hazecast_edge.quality.locations import assign_groups
    from hazecast_edge.quality.screening import screen_hours
    from hazecast_trainer.readers.inspection import build_export_table, describe_history
    from hazecast_trainer.reports.terminal import print_blocks, show_progress

    if repair and target != "pm25":
        raise click.UsageError("--repair fills only PM2.5. Omit --repair or --target.")
    screened, imputed = screen_hours(history.raw, config), None
    if repair:
        from hazecast_trainer.imputation.impute import impute_quantity

        with show_progress("Filling gaps"):
            imputed = impute_quantity(screened.table, assign_groups(screened.table.sensors, config), imputer)
    footer = []
    if output_file:
        row_count = write_hourly_csv(output_file, [build_export_table(history.raw, screened.table, imputed)])
        footer = ["", f"Wrote {row_count:,} rows to {output_file}."]
    elif repair:
        footer = ["", "Nothing was written: give --out FILE.csv for the filled table."]
    print_blocks(*describe_history(history, screened, config, imputed, target), *footer)
