"""`hazecast verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, override

import click

from hazecast_edge.cli._options import INPUT_FILE, OUTPUT_FILE
from hazecast_trainer.cli._options import THRESHOLD_RANGE, pass_history, standard_option, target_option

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


class _VerifyCommand(click.Command):
    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let `--against` take every file up to the next option, which click has no setting for."""
        expanded, is_in_list = list[str](), False
        for argument in args:
            if argument.startswith("-"):
                is_in_list = argument == "--against"
            elif is_in_list and expanded[-1] != "--against":
                expanded.append("--against")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


@click.command("verify", cls=_VerifyCommand)
@click.argument("forecasts", type=INPUT_FILE)
@pass_history
@click.option(
    "--daily", "daily_file", type=INPUT_FILE, help="The daily forecast table that matches FORECASTS."
)
@click.option(
    "--threshold",
    metavar="UG",
    type=THRESHOLD_RANGE,
    help="The limit on a daily mean, in µg/m³.  [default: the daily table's, the site's, or 35]",
)
@target_option
@click.option(
    "--against",
    "other_files",
    metavar="OTHER...",
    type=INPUT_FILE,
    multiple=True,
    help="Compare with these forecasts, on the cells that all share.",
)
@standard_option
@click.option("--out", "output_file", type=OUTPUT_FILE, help="Write the full report here, as one HTML page.")
def command(
    config: Config,
    history: History,
    forecasts: Path,
    daily_file: Path | None,
    threshold: float | None,
    target: str,
    other_files: tuple[Path, ...],
    output_file: Path | None,
) -> None:
    """Score FORECASTS against observations, alongside persistence and climatology.

    FORECASTS is the output of `backtest` or of a device's `export forecasts`, or any table with an origin, a
    lead or target time, and a value. It may forecast hours, daily means or the daily overall index.
    FILE... contains the observations.
    """
    from hazecast_trainer.evaluation.verification import verify_forecasts
    from hazecast_trainer.evaluation.verification_report import summarize_verification, write_report
    from hazecast_trainer.reports.terminal import print_blocks

    others = {str(path): path for path in other_files}
    result = verify_forecasts(forecasts, history, config, daily_file, threshold, target, others)
    footer = "Add --out report.html for the charts, the daily means, and each sensor and season."
    if output_file:
        write_report(output_file, result, forecasts.name)
        footer = f"Wrote {output_file}."
    print_blocks(*summarize_verification(result), "", footer)
