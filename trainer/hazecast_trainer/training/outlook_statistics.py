"""Estimates what a model needs to know about a site's past weather outlooks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hazecast_edge.data.arrays import Floats, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.outlook_blending import (
    MAX_OUTLOOK_AGE,
    blend_outlooks,
    interpolate_outlook,
    select_issues,
)
from hazecast_trainer.features.channels import ChannelStatistics

_MEMORY_HOURS = (0, 6, 12, 24, 48, 96)  # the candidates
_MAX_EVALUATED_ISSUES = 60


def crop_outlooks(outlooks: Sequence[Outlook], table: HourlyTable) -> list[Outlook]:
    """Return the forecasts that apply to `table`, by issue time, without past weather or hours after it."""
    return [
        replace(outlook, times=outlook.times[rows], values=outlook.values[rows])
        for outlook in sorted(outlooks, key=lambda outlook: outlook.issued)
        if table.start - MAX_OUTLOOK_AGE <= outlook.issued < table.end
        and outlook.is_forecast
        and (rows := (outlook.times >= outlook.issued - DAY) & (outlook.times < table.end)).any()
    ]


def compute_outlook_statistics(outlooks: Sequence[Outlook]) -> dict[str, ChannelStatistics]:
    """Return the statistics of each quantity that has a value in `outlooks`."""
    columns: dict[str, list[Floats]] = {}
    for outlook in outlooks:
        for name, column in zip(outlook.quantities, outlook.values.T, strict=True):
            columns.setdefault(name, []).append(column)
    return {
        name: ChannelStatistics.from_values(name, values)
        for name, parts in columns.items()
        if not np.isnan(values := np.concatenate(parts)).all()
    }


def select_outlook_memory(outlooks: Sequence[Outlook], channels: Sequence[str]) -> int:
    """Return the time constant, in hours, with which to blend earlier issues into the newest.

    Each hour's reference value is the last issue's that covers it, so no weather station is needed. A source
    whose runs converge gets a short memory, and one with independent errors a long one.
    """
    channels = [name for name in channels if name != "wind_direction"]
    total_errors = np.zeros((len(_MEMORY_HOURS), len(channels)))
    for index in range(0, len(outlooks), len(outlooks) // _MAX_EVALUATED_ISSUES + 1):
        times = outlooks[index].issued + np.arange(DAY, LEADS * HOUR, 3 * HOUR)
        reference = create_nan_array(len(times), len(channels))
        for later in outlooks[index + 1 :]:
            if later.issued >= times[-1]:
                break
            values = interpolate_outlook(later, times, channels)
            reference = np.where(np.isnan(values), reference, values)
        issues = select_issues(outlooks[: index + 1])
        blends = [
            interpolate_outlook(blend_outlooks(issues, hours), times, channels) for hours in _MEMORY_HOURS
        ]
        errors = np.abs(np.array(blends) - reference)
        total_errors += np.where(np.isnan(errors).any(axis=0), 0, errors).sum(axis=1)
    return _MEMORY_HOURS[int((total_errors / (total_errors[0] + 1e-9)).sum(axis=1).argmin())]
