"""Matches the sensors and origins of a forecast table with those of the observations."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.evaluation.observations import Observations


def align_rows(frame: pl.DataFrame, observations: Observations) -> tuple[Ints, Ints, list[str]]:
    """Return each row's sensor index (-1 if it is not observed) and origin index, and notes."""
    observed_sensors, notes = observations.table.sensors, []
    seconds = pl.col("origin") - observations.table.start
    origin_index = frame.select((seconds // HOUR).fill_null(-1).cast(pl.Int32)).to_series().to_numpy()
    if frame.select((seconds % HOUR > 0).any()).item():
        notes.append(
            "Some origins are not on the observations' hours; each counts as the hour that holds it."
        )
    if "sensor" not in frame.columns or not frame["sensor"].count():
        if len(observed_sensors) > 1:
            raise UserError(
                f"The forecasts name no sensor, and the observations have {len(observed_sensors)}. "
                "Rename the column of sensor names to `sensor`, or select one sensor with --only."
            )
        return np.zeros_like(origin_index), origin_index, notes
    run_lengths, names = frame["sensor"].rle().struct.unnest()  # a forecast's rows are usually adjacent
    names = names.cast(pl.String)
    index_by_name, matching_notes = _match_sensors(sorted(names.unique().drop_nulls()), observed_sensors)
    run_indices = names.replace_strict(index_by_name, default=-1, return_dtype=pl.Int32).to_numpy()
    return run_indices.repeat(run_lengths), origin_index, notes + matching_notes


def describe_missing_overlap(observations: Observations, origins: Ints) -> str:
    """Return the error message for forecasts at `origins` (Unix seconds) of which none can be scored."""

    def format_period(first: int, last: int) -> str:
        return " to ".join(format_time(int(time), observations.zone) for time in (first, last))

    table = observations.table
    return (
        "No forecast can be scored: each needs an observation at its origin and at its target hour. "
        f"The origins run from {format_period(int(origins.min()), int(origins.max()))}, "
        f"and the observations from {format_period(table.start, table.end - HOUR)}. "
        "Check the files and --timezone."
    )


def _match_sensors(names: list[str], observed_sensors: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """Return each name's index in `observed_sensors` (-1 if it is absent), and notes."""
    exact = {name: index for index, name in enumerate(observed_sensors)}
    folded = {_fold_name(name): index for index, name in enumerate(observed_sensors)}
    index_by_name = {name: exact.get(name, folded.get(_fold_name(name), -1)) for name in names}
    if not (unmatched := [name for name, index in index_by_name.items() if index < 0]):
        return index_by_name, []
    if len(unmatched) < len(names):
        note = f"There are no observations of {format_input_names(unmatched)}, whose forecasts are left out."
        return index_by_name, [note]
    if len(names) == len(observed_sensors) == 1:
        note = f"The forecasts for {names[0]!r} are scored against the one sensor observed"
        return {names[0]: 0}, [f"{note}, {observed_sensors[0]!r}."]
    raise UserError(
        f"The forecasts are for {format_input_names(names)}, but the observations are of "
        f"{format_input_names(observed_sensors)}. Use the same sensor names in both."
    )


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
