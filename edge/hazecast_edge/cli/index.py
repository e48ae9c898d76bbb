"""`hazecast-edge index`."""

import math
import re

import click

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError

_MAX_CONCENTRATION = 100_000  # µg/m³


@click.command(context_settings={"ignore_unknown_options": True})  # so that -3 is parsed as a value
@click.option(
    "--standard", "standard_name", type=click.Choice(list(STANDARDS), case_sensitive=False), default="us-2024"
)
@click.argument("pm25", nargs=-1, required=True)
def command(standard_name: str, pm25: tuple[str, ...]) -> None:
    """Print the PM2.5 sub-index and category of a concentration in µg/m³.

    A single value is taken as already averaged. Several values are hourly means, oldest first, with - for a
    missing hour; they are averaged as the standard specifies (NowCast, for us-2024).
    """
    import numpy as np

    from hazecast_edge.aqi.index import compute_running_index, compute_sub_index, get_category_position

    standard, values = STANDARDS[standard_name], np.array([_parse_concentration(text) for text in pm25])
    if len(values) > 1:
        (index,) = compute_running_index(standard, values, last_hours=1)
    else:
        (index,) = compute_sub_index(standard, values)
    if math.isnan(index):
        period = standard.scales["pm25"][0].period
        raise UserError(
            f"There is no index: the {period.name} of {standard_name} needs {period.min_valid_hours} "
            f"of the newest {period.recent_hours} hours. Give more hours, or one averaged value."
        )
    click.echo(f"{index:.0f} {standard.categories[get_category_position(standard, index)].name}")


def _parse_concentration(text: str) -> float:
    if text in ("-", "–"):
        return math.nan
    try:
        # A comma before three digits could be a thousands separator, so it is rejected.
        value = float(re.sub(r",(?=\d{1,2}$)", ".", text))
    except ValueError:
        value = math.nan
    if not 0 <= value <= _MAX_CONCENTRATION:
        raise UserError(
            f"{text!r} is no concentration. Give µg/m³ from 0 to {_MAX_CONCENTRATION}, such as 35.9."
        )
    return value
