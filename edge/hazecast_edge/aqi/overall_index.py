"""The current index over all pollutants that a sensor measures. `overall_forecast` has the coming ones."""

import numpy as np
from msgspec import Struct

from hazecast_edge.aqi.index import categorize_indices, compute_running_index
from hazecast_edge.aqi.standards import Standard
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage.hour_table import HourTable

SubIndicesBySensor = dict[str, dict[str, int]]  # sensor -> pollutant other than PM2.5 -> sub-index


class OverallIndex(Struct, gc=False):
    index: int
    category: str
    pollutant: str  # the one with the highest sub-index
    indices: dict[str, int]


def read_other_sub_indices(standard: Standard, hours: HourTable, hour: int) -> SubIndicesBySensor:
    """Return the sub-indices of all pollutants but PM2.5 at the closed `hour`."""
    start, end = hour + HOUR - DAY, hour + HOUR  # the longest averaging period
    sub_indices: SubIndicesBySensor = {}
    for pollutant in hours.list_quantities("screened", start, end):
        if pollutant != "pm25" and pollutant in standard.scales:
            table = hours.read_range("screened", start, end, [pollutant])
            index = compute_running_index(standard, table.get_column(pollutant), pollutant, last_hours=1)[
                :, 0
            ]
            valid_rows = np.flatnonzero(~np.isnan(index))
            for row, value in zip(valid_rows.tolist(), index[valid_rows].astype(int).tolist(), strict=True):
                sub_indices.setdefault(table.sensors[row], {})[pollutant] = value
    return sub_indices


def compute_overall_indices(
    standard: Standard, pm25_indices: list[int | None], other_indices: list[dict[str, int]]
) -> list[OverallIndex | None]:
    """Return each sensor's highest sub-index, or None for a sensor that has no pollutant but PM2.5."""
    rows = [
        {"pm25": pm25} | others if pm25 is not None and others else others
        for pm25, others in zip(pm25_indices, other_indices, strict=True)
    ]
    dominant = [max(indices, key=indices.__getitem__) if indices else "" for indices in rows]
    maxima = np.array([indices.get(name, np.nan) for indices, name in zip(rows, dominant, strict=True)])
    return [
        OverallIndex(index, category, pollutant, indices) if indices else None
        for index, category, pollutant, indices in zip(
            *categorize_indices(standard, maxima), dominant, rows, strict=True
        )
    ]
