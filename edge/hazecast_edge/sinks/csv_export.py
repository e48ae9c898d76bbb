"""Writes forecasts and outlooks as CSV, for both the trainer and the `export` command."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.array_text import encode_decimals, encode_strings, join_columns
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, ForecastBatch
from hazecast_edge.data.hourly_csv import format_csv_cell
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import format_time

_LEAD_CELLS = encode_strings(str(lead) for lead in range(1, LEADS + 1))


def write_forecasts(path: Path, batches: Iterable[ForecastBatch], daily: Path | None = None) -> int:
    """Write the hourly table to `path` and the daily one to `daily`, if given. Return the forecast count."""
    if daily and daily.resolve() == path.resolve():
        raise UserError(f"The hourly and the daily table cannot share {path}. Give --daily another file.")
    forecast_count = 0
    with ExitStack() as stack:
        hourly_file = stack.enter_context(open_atomic(path))
        hourly_file.write(b"sensor,origin,lead,mean,p10,p50,p90\n")
        if daily_file := daily and stack.enter_context(open_atomic(daily)):
            daily_file.write(b"sensor,origin,day,mean,p10,p50,p90,threshold,chance\n")
        for batch in batches:
            if not batch.sensors:
                continue
            origin = format_time(batch.origin)
            keys = encode_strings(f"{format_csv_cell(sensor)},{origin}," for sensor in batch.sensors)[:, None]
            hourly_file.write(join_columns(keys, _LEAD_CELLS, *_encode_cells(batch.curve), "\n"))
            if daily_file:
                dates = encode_strings(
                    str(batch.first_day + timedelta(day)) for day in range(batch.days.shape[1])
                )
                means, chances = _encode_cells(batch.days[..., :-1]), _encode_cells(batch.days[..., -1:])
                daily_file.write(join_columns(keys, dates, *means, f",{batch.threshold:.7g}", *chances, "\n"))
            forecast_count += len(batch.sensors)
    return forecast_count


def _encode_cells(values: Floats) -> list[Ints | str]:
    """Return a comma and the encoded numbers for each column of `values` [sensor, row, column]."""
    numbers = encode_decimals(values)
    return [part for column in range(values.shape[-1]) for part in (",", numbers[:, :, column])]


def write_outlooks(path: Path, outlooks: Sequence[Outlook]) -> int:
    """Write the columns `issued`, `time` and every quantity of any outlook. Return the outlook count."""
    quantities = list(dict.fromkeys(name for outlook in outlooks for name in outlook.quantities))
    with open_atomic(path) as file:
        file.write(",".join(["issued", "time", *quantities]).encode() + b"\n")
        for outlook in outlooks:
            issued = format_time(outlook.issued)
            for time, values in zip(outlook.times.tolist(), outlook.values.tolist(), strict=True):
                cells = {name: f"{value:.6g}" for name, value in zip(outlook.quantities, values, strict=True)}
                numbers = ",".join(cells.get(name, "") for name in quantities).replace("nan", "")
                file.write(f"{issued},{format_time(time)},{numbers}\n".encode())
    return len(outlooks)
