"""Give each reading its final sensor name, from file names, the configuration and user options."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.sensor_names import MAX_NAME_LENGTH, get_name_error
from hazecast_edge.ingest.backfill.delimited_text import (
    format_input_names,
    parse_sensor_name,
    validate_name_encoding,
)
from hazecast_edge.quality.locations import list_location_changes, resolve_location
from hazecast_trainer.readers.batches import UNNAMED, ReadingBatch
from hazecast_trainer.readers.consistency import sample_pm25_readings
from hazecast_trainer.readers.hints import Hints
from hazecast_trainer.readers.layout.column_options import matches_wildcard
from hazecast_trainer.readers.sources.files import TABLE_SUFFIXES

_DATE = re.compile(
    r"(?i)(?<![^\W_])((19|20)\d\d([-_.t ]?\d\d){0,5}z?|\d\d?[-_.]\d\d?[-_.]\d{2,4}|\d{10,13}"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)(?![^\W_])"
)
# Captures the stem and the worksheet, without a repeated download's " (1)" and the file's suffixes.
_TABLE_NAME = re.compile(
    rf"(?is)(.*?)(?: \(\d+\))?(?:{'|'.join(map(re.escape, TABLE_SUFFIXES))})*(?: \[(.*)\])?"
)


class _TableKey(NamedTuple):
    path: PurePath  # without suffixes
    worksheet: str


def assign_sensor_names(
    batches: Sequence[ReadingBatch], config: Config, hints: Hints, shared_names: Collection[str]
) -> list[ReadingBatch]:
    """Return `batches` with every sensor named and mapped to its location, and filtered by `hints.only`.

    `shared_names` are used by several devices, so each gets its file's name as a suffix.
    """
    for batch in batches if not hints.sensor else ():
        validate_name_encoding(batch.sensor_names, batch.table_name)
    named = [
        _map_to_locations(batch, config) for batch in _fill_missing_names(batches, hints.sensor, shared_names)
    ]
    if hints.only:
        named = _select_sensors(named, hints.only)
    for batch in named:
        for name in batch.sensor_names:
            if error_message := get_name_error(name):
                raise UserError(
                    f"In {batch.table_name}, {error_message}: {name[:60]!r}. "
                    "Name another column with --column sensor=HEADER."
                )
    return named


def _fill_missing_names(
    batches: Sequence[ReadingBatch], explicit_name: str | None, shared_names: Collection[str]
) -> list[ReadingBatch]:
    """Name unnamed sensors `explicit_name`, or after their files. It also renames a sole named sensor."""
    names = {name for batch in batches for name in batch.sensor_names}
    if explicit_name and (len(names) == 1 or UNNAMED not in names):
        if len(names) > 1 and _has_concurrent_sensors(batches):
            raise UserError(
                f"--sensor names one sensor, but there are {format_input_names(sorted(names))}. "
                "Omit it, and select sensors with --only."
            )
        return [replace(batch, sensor_names=(explicit_name,) * len(batch.sensor_names)) for batch in batches]
    defaults = _derive_names_from_files(batches, {UNNAMED, *shared_names})

    def get_name(name: str, table_name: str) -> str:
        if name in shared_names:
            return f"{name} {defaults[table_name]}"[-MAX_NAME_LENGTH:]
        return name or explicit_name or defaults[table_name]

    return [
        replace(batch, sensor_names=tuple(get_name(name, batch.table_name) for name in batch.sensor_names))
        for batch in batches
    ]


def _has_concurrent_sensors(batches: Sequence[ReadingBatch]) -> bool:
    """Return whether any hour has PM2.5 under two names."""
    readings = sample_pm25_readings(batches)
    return readings.n_unique(["hour", "sensor"]) > readings.n_unique("hour")


def _derive_names_from_files(batches: Sequence[ReadingBatch], ambiguous_names: set[str]) -> dict[str, str]:
    """Return a sensor name for each table name, as generic as possible without merging concurrent files.

    A logger's daily or numbered files are therefore one sensor, while files that overlap in time are several.
    """
    keys = {batch.table_name: _parse_table_name(batch.table_name) for batch in batches}
    worksheet_counts = Counter(key.path for key in set(keys.values()))
    candidates = {
        key: _list_candidate_names(key.path, key.worksheet if worksheet_counts[key.path] > 1 else "")
        for key in keys.values()
    }
    periods = {
        keys[batch.table_name]: (int(batch.times.min()), int(batch.times.max()))
        for batch in batches
        if ambiguous_names.intersection(batch.sensor_names) and "pm25" in batch.columns and len(batch.times)
    }
    levels = [{key: names[level] for key, names in candidates.items()} for level in range(4)]
    if len({levels[0][key] for key in periods}) == len({levels[1][key] for key in periods}):
        del levels[0]  # keep the digits, because removing them merges no files
    names = next((names for names in levels if not _has_overlap(names, periods)), levels[-1])
    return {table_name: names[key] for table_name, key in keys.items()}


def _parse_table_name(table_name: str) -> _TableKey:
    path = PurePath(table_name)
    match = _TABLE_NAME.fullmatch(path.name)
    return _TableKey(path.parent / match[1], match[2] or "") if match else _TableKey(path, "")


def _list_candidate_names(path: PurePath, worksheet: str) -> list[str]:
    """Return four names, from the most generic to the most specific."""
    directory, stem = path.parent.name, _trim_separators(_DATE.sub("", path.name))
    base = _trim_separators(_DATE.sub("", worksheet)) if worksheet else stem
    parent = (stem or directory) if worksheet else directory
    without_digits = _trim_separators(re.sub(r"(?i)^sheet(?=\d)|\d+", "", base))
    names = without_digits or parent, base or parent, f"{parent}-{base}", f"{path.name}-{worksheet}"
    return [parse_sensor_name(_trim_separators(name))[:MAX_NAME_LENGTH] or "sensor" for name in names]


def _trim_separators(name: str) -> str:
    return re.sub(r"([-_ ])[-_ .]+", r"\1", name).strip("-_ .")


def _has_overlap(names: Mapping[_TableKey, str], periods: Mapping[_TableKey, tuple[int, int]]) -> bool:
    """Return whether two tables with one name overlap for more than half of the shorter period."""
    ordered = sorted((names[key], *period) for key, period in periods.items())
    return any(
        name == next_name and min(end, next_end) - next_start > min(end - start, next_end - next_start) / 2
        for (name, start, end), (next_name, next_start, next_end) in pairwise(ordered)
    )


def _map_to_locations(batch: ReadingBatch, config: Config) -> ReadingBatch:
    """Replace each device name with the location that `config` gives it at the time of the reading."""
    names, codes = list(batch.sensor_names), batch.sensor_codes
    for code, device in enumerate(batch.sensor_names):
        if change_times := list_location_changes(device, config):
            rows = np.flatnonzero(batch.sensor_codes == code)
            codes = codes.astype(np.int32) if codes is batch.sensor_codes else codes  # copy once
            codes[rows] = len(names) + np.searchsorted(change_times, batch.times[rows], "right")
            names += [resolve_location(device, time, config) for time in (change_times[0] - 1, *change_times)]
        else:
            names[code] = resolve_location(device, 0, config)
    return replace(batch, sensor_codes=codes, sensor_names=tuple(names))


def _select_sensors(batches: Sequence[ReadingBatch], patterns: Sequence[str]) -> list[ReadingBatch]:
    names = sorted({name for batch in batches for name in batch.sensor_names})
    selected: set[str] = set()
    for pattern in patterns:
        if not (matching := [name for name in names if matches_wildcard(pattern, name)]):
            raise UserError(
                f"--only {pattern} matches no sensor. There are: {format_input_names(names, 40)}."
            )
        selected.update(matching)
    return [
        batch.filter_rows(np.array([name in selected for name in batch.sensor_names])[batch.sensor_codes])
        for batch in batches
    ]
