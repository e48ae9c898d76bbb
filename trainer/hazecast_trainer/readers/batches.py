"""Batches of readings in UTC and standard units, which are the input to hourly averaging."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.aliases import Basis
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.times import DAY, MIN_VALID_TIME
from hazecast_edge.ingest.backfill.delimited_text import parse_sensor_name
from hazecast_edge.quality.locations import get_calibration_name
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.layout.series import QuantitySeries
from hazecast_trainer.readers.scan import Scan
from hazecast_trainer.readers.time_resolution import ResolvedScan

UNNAMED = ""

_YEAR = 366 * DAY
# A Plantower sensor reports PM2.5 on two bases, and each EPA correction was fitted to one of them.
_BASIS_BY_CALIBRATION = {"epa": "atm", "epa-cf1": "cf1"}


@dataclass(frozen=True)
class ReadingBatch:
    """Readings from one table. Arrays have one element per reading."""

    table_name: str
    times: Ints  # epoch seconds
    sensor_codes: Ints  # indices into `sensor_names`
    sensor_names: tuple[str, ...]
    columns: Mapping[str, Floats]  # by quantity
    basis: Basis | None = None  # of the PM2.5 column

    def filter_rows(self, mask: Bools) -> Self:
        """Return the readings where `mask` is true."""
        if mask.all():
            return self
        columns = {quantity: values[mask] for quantity, values in self.columns.items()}
        return replace(self, times=self.times[mask], sensor_codes=self.sensor_codes[mask], columns=columns)


def split_into_batches(resolved: ResolvedScan) -> list[ReadingBatch]:
    """Return one batch per owner in a wide table, or per series in a long one, without untimed rows."""
    scan = resolved.scan
    groups: dict[tuple[str, int | None], list[QuantitySeries]] = {}
    for index, series in enumerate(scan.series):
        for owner in series.owners:
            groups.setdefault((owner, None if series.rows is None else index), []).append(series)
    has_several_owners = len({owner for owner, _ in groups}) > 1
    batches = []
    for (owner, _), group in groups.items():
        rows, owner_name = group[0].row_selector, parse_sensor_name(owner)
        batch = ReadingBatch(
            scan.name,
            resolved.times[rows],
            scan.sensor_codes[rows],
            tuple(_build_name(scan, name, owner_name, has_several_owners) for name in scan.sensor_names),
            {series.quantity: series.values for series in group},
            next((series.basis for series in group if series.quantity == "pm25"), None),
        )
        batches.append(batch.filter_rows(batch.times >= 0))
    return batches


def _build_name(scan: Scan, cell_name: str, owner: str, has_several_owners: bool) -> str:
    """Name a sensor from its cell, its header, the table's only named sensor or a title, in that order."""
    if cell_name:
        return f"{cell_name} {owner}".strip() if has_several_owners else cell_name
    if owner or len(names := set(scan.sensor_names) - {UNNAMED}) == 1:
        return owner or names.pop()
    for row in reversed(scan.titles):
        cells = [cell.strip() for text in row for cell in text.split(":", 1) if cell.strip()]
        # A key that repeats across the row heads the columns below it, and has no value beside it.
        if len(set(cells[:2])) > 1 and header_patterns.match_headers(header_patterns.SENSOR[:-1], cells[:1]):
            return parse_sensor_name(re.sub(r" \w+: .*", "", cells[1]))  # more key-value pairs may follow
    return UNNAMED


def get_preferred_basis(config: Config) -> Basis | None:
    """Return "cf1" if every EPA correction in `config` expects that basis, otherwise None."""
    calibrations = {get_calibration_name(name, config) for name in config.sensors}
    return "cf1" if "epa-cf1" in calibrations and "epa" not in calibrations else None


def validate_basis(batch: ReadingBatch, config: Config) -> None:
    """Raise `UserError` if a sensor's calibration expects another PM2.5 basis than `batch` has."""
    if batch.basis in (None, "raw"):
        return
    for name in batch.sensor_names:
        expected = _BASIS_BY_CALIBRATION.get(get_calibration_name(name, config), batch.basis)
        if expected != batch.basis:
            raise UserError(
                f"The calibration of {name} expects the {expected} basis, but the PM2.5 in "
                f"{batch.table_name} has the {batch.basis} basis. "
                "Change the calibration, or choose a column with --column pm25=HEADER."
            )


def drop_implausible_times(batches: Sequence[ReadingBatch]) -> tuple[list[ReadingBatch], list[str]]:
    """Return `batches` without readings from an unset clock or the future, and a warning if there were any.

    An unset clock reports 1970 or 2000, and one such reading would extend the hourly table by decades.
    """
    time_arrays = [batch.times for batch in batches if len(batch.times)]
    earliest, latest = MIN_VALID_TIME, int(time.time()) + DAY
    if all(earliest + _YEAR <= times.min() and times.max() <= latest for times in time_arrays):
        return list(batches), []
    times = np.concatenate(time_arrays)
    median = np.median(times)
    # Readings from 2000 are genuine only if they are the majority, or the following years have data too.
    if median > earliest + _YEAR and not ((times >= earliest + _YEAR) & (times < earliest + 3 * _YEAR)).any():
        earliest += _YEAR
    if median > latest - _YEAR and (times > latest).mean() > 0.05:  # too many future times to be typos
        latest = int(median) + 10 * _YEAR
    warnings = []
    if len(implausible := times[(times < earliest) | (times > latest)]):
        example = np.datetime64(int(implausible[0]), "s").astype("datetime64[D]")
        warnings.append(f"Left out {len(implausible):,} readings with implausible dates, such as {example}.")
    return [
        batch.filter_rows((batch.times >= earliest) & (batch.times <= latest)) for batch in batches
    ], warnings
