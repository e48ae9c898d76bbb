"""`screen_hours`: calibrates a raw hourly table, and assigns a health state to each sensor and hour."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import compute_neighbour_medians
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality import rolling, sensor_checks
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import LocationSettings, assign_groups
from hazecast_edge.quality.neighbour_checks import WINDOW_HOURS, NeighbourComparison
from hazecast_edge.quality.pollutant_checks import screen_other_pollutants
from hazecast_edge.quality.reference_checks import detect_reference_drift

LOOKBACK_HOURS = 72  # an hour's result depends only on that hour and this many before it

_CHUNK_CELLS = 200_000  # sensor-hours screened at once
_MIN_SPARSE_SENSORS = 100  # from which skipping the silent ones is faster
_IS_BROKEN = np.array([state.broken for state in Health])
_OTHER_OPTICAL_QUANTITIES = ("pm10", "pm1")  # measured by the same optics as PM2.5

_HealthMasks = dict[Health, Bools]  # each [sensor, hour]


class ScreenedHours(NamedTuple):
    table: HourlyTable  # pm25 is the first quantity: calibrated, and NaN where the health state is broken
    health: Ints  # `Health` values, [sensor, hour]


def screen_hours(raw: HourlyTable, config: Config, last_hours: int | None = None) -> ScreenedHours:
    """Return the screened values and health states of all hours in `raw`, or only of its `last_hours`.

    A sensor or hour that is absent from `raw` has the same effect as one without values.
    """
    return run_steps(screen_in_steps(raw, config, last_hours))


def screen_in_steps(raw: HourlyTable, config: Config, last_hours: int | None) -> Steps[ScreenedHours]:
    """Like `screen_hours`, with a step for each kind of check."""
    if len(raw.sensors) >= _MIN_SPARSE_SENSORS and raw.length <= 2 * LOOKBACK_HOURS:
        is_configured = np.array([name in config.sensors for name in raw.sensors])
        rows = np.flatnonzero(~np.isnan(raw.values).all(axis=(1, 2)) | is_configured)
        if 0 < len(rows) < len(raw.sensors) / 2:
            return (yield from _screen_rows(raw, rows, config, last_hours))
    quantities = [name for name in dict.fromkeys(("pm25", *raw.quantities)) if name != "pm25_b"]
    requested = raw if last_hours is None else raw.slice_hours(raw.end - last_hours * HOUR, raw.end)
    table = requested.select_quantities(quantities)
    values, health = table.values, np.empty(table.values.shape[:2], np.uint8)
    chunk_hours = max(_CHUNK_CELLS // max(len(raw.sensors), 1), 4 * LOOKBACK_HOURS)
    for start_index in range(0, table.length, chunk_hours):
        cells, start = np.s_[:, start_index : start_index + chunk_hours], table.start + start_index * HOUR
        chunk = raw.slice_hours(start - LOOKBACK_HOURS * HOUR, min(start + chunk_hours * HOUR, table.end))
        values[cells][:, :, 0], health[cells] = yield from _screen_chunk(_to_hour_major(chunk), config)
        _withhold_broken_values(values[cells], health[cells], quantities)
        screen_other_pollutants(chunk, config, values[cells], health[cells], quantities)
    return ScreenedHours(table, health)


def _withhold_broken_values(values: Floats, health: Ints, quantities: list[str]) -> None:
    """Set to NaN, in place, the `values` [sensor, hour, quantity] that the particles' `health` rules out."""
    values[health == Health.EXCLUDED] = np.nan
    broken = _IS_BROKEN[health]
    values[broken, 0] = np.nan
    for name in set(_OTHER_OPTICAL_QUANTITIES) & set(quantities):
        values[broken & (health != Health.STALE), quantities.index(name)] = np.nan


def _screen_rows(
    raw: HourlyTable, rows: Ints, config: Config, last_hours: int | None
) -> Steps[ScreenedHours]:
    """Screen only the sensors `rows`, and report the others, which have no values, as stale."""
    subset = replace(raw, sensors=tuple(raw.sensors[row] for row in rows.tolist()), values=raw.values[rows])
    table, subset_health = yield from screen_in_steps(subset, config, last_hours)
    values = create_nan_array(len(raw.sensors), *table.values.shape[1:])
    health = np.full(values.shape[:2], Health.STALE, np.uint8)
    values[rows], health[rows] = table.values, subset_health
    return ScreenedHours(replace(table, sensors=raw.sensors, values=values), health)


def _to_hour_major(raw: HourlyTable) -> HourlyTable:
    """Copy the checks' inputs so that each hour's sensors are contiguous, as the checks shift by hours."""
    quantities = ("pm25", *(name for name in ("pm25_b", "pm10", "humidity") if name in raw.quantities))
    values = np.array([raw.get_column(name).T for name in quantities]).T
    return replace(raw, quantities=quantities, values=values)


def _screen_chunk(raw: HourlyTable, config: Config) -> Steps[tuple[Floats, Ints]]:
    """Return the calibrated PM2.5 and the health states of the hours after the first `LOOKBACK_HOURS`."""
    settings, groups = LocationSettings(raw, config), assign_groups(raw.sensors, config)
    raw_pm25, dual_channel, masks = _merge_channels(settings)
    # The checks look back `WINDOW_HOURS` themselves, so their inputs may use only the rest of the lookback.
    humidity = sensor_checks.mask_stuck_humidity(_view_column(raw, "humidity"), LOOKBACK_HOURS - WINDOW_HOURS)
    pm25 = settings.apply_calibrations(raw_pm25, humidity)
    run_lengths = rolling.count_repeats(raw_pm25, sensor_checks.REPEAT_WINDOW_HOURS)
    yield
    masks |= _run_sensor_checks(raw_pm25, _view_column(raw, "pm10"), humidity, run_lengths, settings)
    yield
    recent = np.s_[:, LOOKBACK_HOURS - WINDOW_HOURS :]
    masks = {state: mask[recent] for state, mask in masks.items()}
    dual_channel = dual_channel[recent]
    if masks[Health.SATURATED].any():  # smoke can saturate every sensor in a town
        regional_smoke = compute_neighbour_medians(raw_pm25[recent], groups) >= sensor_checks.EXTREME_PM25
        masks[Health.SATURATED] &= ~(regional_smoke | dual_channel) | masks[Health.STUCK]
    if len(groups) > 1 and masks[Health.FLAT].any():  # neighbours that read as little confirm clean air
        neighbour_mean = rolling.compute_mean(compute_neighbour_medians(raw_pm25[recent], groups), 24)
        masks[Health.FLAT] &= ~(neighbour_mean < 2 * sensor_checks.NEAR_ZERO_PM25)
    del humidity  # memory use peaks in the neighbour checks
    if len(groups) > 1:
        reliable = ~sensor_checks.detect_unreliable(raw_pm25, _view_column(raw, "pm10"), run_lengths)
        comparison = NeighbourComparison(pm25[recent], reliable[recent], groups)
        yield
        _add_neighbour_checks(
            masks, comparison, raw_pm25[recent], run_lengths[recent], dual_channel, settings
        )
        yield
        has_drifted = detect_reference_drift(np.where(reliable, pm25, np.nan), raw.sensors, config)
        masks[Health.OFF_REFERENCE] = has_drifted[recent] & settings.is_enabled("reference")
    masks[Health.SPIKE] &= ~dual_channel & settings.is_enabled("spike")

    health = np.zeros((len(groups), raw.length - LOOKBACK_HOURS), np.uint8)
    for state in sorted(masks, reverse=True):  # the lowest value takes precedence
        health[masks[state][:, WINDOW_HOURS:]] = state
    if config.sensors and "humidity" in raw.quantities:
        pm25 = settings.apply_calibrations(
            raw_pm25, sensor_checks.mask_stuck_humidity(_view_column(raw, "humidity"))
        )
    return pm25[:, LOOKBACK_HOURS:], health


def _view_column(raw: HourlyTable, quantity: str) -> Floats:
    """Like `get_column`, but read-only, so that an absent quantity needs no memory."""
    if quantity in raw.quantities:
        return raw.get_column(quantity)
    return np.broadcast_to(np.float32("nan"), raw.values.shape[:2])


def _merge_channels(settings: LocationSettings) -> tuple[Floats, Bools, _HealthMasks]:
    """Return the merged PM2.5, where both channels are present, and the states that explain a NaN."""
    channel_a, channel_b = settings.select_channels()
    excluded = settings.is_excluded()
    disagree = sensor_checks.detect_channel_disagreement(channel_a, channel_b)
    stale, dual_channel = np.isnan(channel_a) & np.isnan(channel_b), ~np.isnan(channel_a + channel_b)
    merged = np.fmax(channel_a, channel_b)
    merged[dual_channel] = (channel_a[dual_channel] + channel_b[dual_channel]) / 2
    merged[excluded | disagree] = np.nan
    masks = {Health.EXCLUDED: excluded, Health.STALE: stale, Health.CHANNELS_DISAGREE: disagree}
    return merged, dual_channel, masks


def _run_sensor_checks(
    raw_pm25: Floats, pm10: Floats, humidity: Floats, run_lengths: Ints, settings: LocationSettings
) -> _HealthMasks:
    outdoor = ~settings.is_indoor()  # indoors, a purifier explains flat values and cooking explains spikes
    expected_to_vary = outdoor & settings.is_enabled("flat")
    near_zero = sensor_checks.detect_near_zero(raw_pm25, sensor_checks.FLAT_WINDOW_HOURS) & expected_to_vary
    constant_low = (run_lengths >= sensor_checks.MAX_RUN_LENGTH) & (raw_pm25 <= 2) & expected_to_vary
    saturated = sensor_checks.detect_saturation(raw_pm25, pm10, run_lengths)
    return {
        Health.SATURATED: saturated & settings.is_enabled("saturated"),
        Health.STUCK: sensor_checks.detect_stuck(raw_pm25, run_lengths) & settings.is_enabled("stuck"),
        Health.FLAT: near_zero & ~sensor_checks.detect_mostly_zero(raw_pm25),
        Health.NEAR_ZERO: near_zero | constant_low,
        Health.SPIKE: sensor_checks.detect_spikes(raw_pm25, pm10) & outdoor,
        Health.FOG: sensor_checks.detect_fog(raw_pm25, humidity) & outdoor & settings.is_enabled("fog"),
    }


def _add_neighbour_checks(
    masks: _HealthMasks,
    comparison: NeighbourComparison,
    raw_pm25: Floats,
    run_lengths: Ints,
    dual_channel: Bools,
    settings: LocationSettings,
) -> None:
    """Update `masks` in place."""
    enabled = settings.is_enabled("neighbours") & ~settings.is_reference()
    unconfirmed_spikes = masks[Health.SPIKE] & ~comparison.is_confirmed()
    masks[Health.SPIKE] = unconfirmed_spikes | comparison.detect_spikes() & enabled
    stuck = comparison.detect_stuck(run_lengths) & (raw_pm25 > 0)
    masks[Health.STUCK] |= stuck & enabled & settings.is_enabled("stuck")
    masks[Health.FLAT] |= comparison.detect_flat(raw_pm25) & enabled & settings.is_enabled("flat")
    too_high = comparison.detect_upward_drift() | comparison.detect_erratic()
    masks[Health.ADRIFT] = (too_high & ~dual_channel | comparison.detect_downward_drift()) & enabled
    masks[Health.ABOVE_NEIGHBOURS] = comparison.detect_above() & enabled
