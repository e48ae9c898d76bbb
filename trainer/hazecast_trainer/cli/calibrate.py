"""`hazecast calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_trainer.cli._options import pass_history

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


@click.command("calibrate")
@pass_history
@click.option("--reference", metavar="SENSOR", required=True, help="The name of the reference monitor.")
@click.option("--until", metavar="TIME", help="Fit on the hours before this time, and score on the rest.")
@click.option(
    "--out", "output_file", type=OUTPUT_FILE, default="calibration.toml", help="Write the configuration here."
)
@click.option("--report", "report_file", type=OUTPUT_FILE, help="Write the results here, as one HTML page.")
def command(
    config: Config,
    history: History,
    reference: str,
    until: str | None,
    output_file: Path,
    report_file: Path | None,
) -> None:
    """Calibrate each sensor's PM2.5 against a reference monitor that stood beside it.

    FILE... contains the uncalibrated readings of the sensors, and those of the reference.
    """
    from hazecast_edge.common.atomic_file import open_atomic
    from hazecast_edge.data.times import parse_time
    from hazecast_trainer.colocation.calibration_report import summarize_study, write_report
    from hazecast_trainer.colocation.study import format_config, run_study
    from hazecast_trainer.reports.terminal import print_blocks

    study = run_study(history, config, reference, parse_time(until, history.zone) if until else None)
    with open_atomic(output_file) as file:
        file.write(format_config(study, config).encode())
    if report_file:
        write_report(report_file, study)
    verdict, warnings, tables = summarize_study(study)
    footer = f"Wrote {output_file}. Copy its tables into the site's configuration, or use `publish-config`."
    print_blocks(verdict, *tables, "", *(f"Note: {warning}" for warning in warnings), footer)
