"""Blends successive issues of a weather outlook, and interpolates one to the site's hours."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR

MAX_OUTLOOK_AGE = 36 * HOUR  # an older outlook is stale, and is not used
MAX_BLEND_AGE = 8 * DAY  # of an issue that is blended, before the newest

_MIN_ISSUE_SPACING = 10 * HOUR


def select_issues(issues: Sequence[Outlook]) -> list[Outlook]:
    """Thin the ascending `issues` to the newest and about two a day before it.

    Archives hold two runs a day, so a blend then means the same however often a device polls its source.
    """
    selected = [issues[-1]]
    for issue in reversed(issues):
        if issues[-1].issued - MAX_BLEND_AGE <= issue.issued <= selected[-1].issued - _MIN_ISSUE_SPACING:
            selected.append(issue)
    return selected[::-1]


def blend_outlooks(issues: Sequence[Outlook], decay_hours: float) -> Outlook:
    """Return the last of `issues`, averaged with the earlier ones at weights of exp(-age / `decay_hours`).

    Successive runs of a weather model have partly independent errors, so their mean is more accurate.
    Wind is averaged as a vector.
    """
    newest = issues[-1]
    if not decay_hours or not len(newest.times):
        return newest
    issues = [issue for issue in issues if len(issue.times) and issue.times[-1] >= newest.times[0]]
    values = np.array([interpolate_outlook(issue, newest.times, newest.quantities) for issue in issues])
    age_hours = np.array([newest.issued - issue.issued for issue in issues]) / HOUR
    weights = np.exp(-age_hours / decay_hours)[:, None]

    def average_issues(by_issue: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(by_issue * weights, 0) / (~np.isnan(by_issue) * weights).sum(0))

    columns = dict(zip(newest.quantities, values.transpose(2, 0, 1), strict=True))
    means = {name: average_issues(column) for name, column in columns.items()}
    if "wind_direction" in columns:
        angles, speeds = np.radians(columns["wind_direction"]), columns.get("wind_speed", 1)
        north, east = average_issues(speeds * np.cos(angles)), average_issues(speeds * np.sin(angles))
        means["wind_direction"] = np.degrees(np.arctan2(east, north)) % 360
        if "wind_speed" in columns:
            means["wind_speed"] = np.where(np.isnan(north), means["wind_speed"], np.hypot(north, east))
    return replace(newest, values=np.array([*means.values()], np.float32).reshape(len(means), -1).T)


def interpolate_outlook(outlook: Outlook, times: Ints, channels: Sequence[str]) -> Floats:
    """Return `outlook` interpolated at `times`, shaped [time, channel], with NaN outside its range."""
    result = create_nan_array(len(times), len(channels))
    # Converted once: np.interp would do it for every channel.
    query_times, known_times, columns = (
        times.astype(float),
        outlook.times.astype(float),
        outlook.values.T.astype(float),
    )
    has_gaps = np.isnan(columns).any(axis=1).tolist()
    for column, channel in enumerate(channels):
        if channel in outlook.quantities:
            index = outlook.quantities.index(channel)
            is_valid = ~np.isnan(columns[index]) if has_gaps[index] else slice(None)
            if len(values := columns[index, is_valid]):
                interpolate = _interpolate_angles if channel == "wind_direction" else _interpolate_linearly
                result[:, column] = interpolate(query_times, known_times[is_valid], values)
    return result


def _interpolate_linearly(query_times: Floats, times: Floats, values: Floats) -> Floats:
    return np.asarray(np.interp(query_times, times, values, np.nan, np.nan))


def _interpolate_angles(query_times: Floats, times: Floats, degrees: Floats) -> Floats:
    """Interpolate along the shorter arc between successive angles."""
    steps = np.concatenate([degrees[:1], (degrees[1:] - degrees[:-1] + 180) % 360 - 180])
    return _interpolate_linearly(query_times, times, steps.cumsum()) % 360
