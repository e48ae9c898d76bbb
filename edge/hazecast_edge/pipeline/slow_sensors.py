"""Health and forecasts for the sensors that report less than hourly, or upload their readings in batches."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.pipeline.forecast_engine import ForecastEngine
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import LOOKBACK_HOURS, ScreenedHours, screen_in_steps
from hazecast_edge.storage.sensor_table import SILENCE_FACTOR
from hazecast_edge.storage.state import State

_MAX_ORIGIN_AGE = 4 * HOUR  # an older forecast would be expired on publication
_MIN_SLOW_CADENCE = HOUR // 2


def keep_health_until_overdue(
    state: State, raw: HourlyTable, screened: ScreenedHours, now: float, late_ids: Collection[int]
) -> None:
    """Replace STALE in `screened`, one closed hour, with the previous state where no reading was due.

    `raw` is its input, and `now` the wall time. The sensors `late_ids` have just delivered earlier hours.
    """
    health, hour = screened.health[:, -1], screened.table.start
    if not (stale_ids := np.flatnonzero(health == Health.STALE)).size:
        return
    others = [name for name in FORECAST_POLLUTANTS[1:] if name in screened.table.quantities]
    is_present = ~np.isnan(raw.select_quantities(("pm25", "pm25_b", *others)).values[stale_ids])
    has_pm25 = is_present[..., :2].any(axis=2)
    has_reported = np.where(has_pm25.any(axis=1)[:, None], has_pm25, is_present.any(axis=2))
    has_other_values = ~np.isnan(screened.table.values[stale_ids, -1]).all(axis=1)
    is_exempt = _is_between_reports(has_reported) | (has_other_values & ~has_reported.any(axis=1))
    rows, is_live = state.sensors.list_rows(), now < hour + 2 * HOUR
    for index, sensor_id in enumerate(stale_ids.tolist()):
        row = rows[sensor_id]
        # A replay's arrival times say nothing about its sensors' cadence.
        is_slow = is_live if row.cadence is None else row.cadence >= _MIN_SLOW_CADENCE
        awaits_delivery = sensor_id in late_ids or (is_slow and not row.is_silent(now))
        if is_exempt[index] or (awaits_delivery and not has_other_values[index]):
            health[sensor_id] = Health.OK if row.health == Health.EXCLUDED else row.health


def _is_between_reports(is_present: Bools) -> Bools:
    """Return the rows of `is_present` [sensor, hour] that usually skip hours, and are not overdue."""
    counts = is_present.sum(axis=1)
    last_age = is_present[:, ::-1].argmax(axis=1)
    span = is_present.shape[1] - 1 - last_age - is_present.argmax(axis=1)
    consecutive_counts = (is_present[:, 1:] & is_present[:, :-1]).sum(axis=1)
    skips_hours = 2 * consecutive_counts < counts - 1
    return np.asarray(skips_hours & (last_age * (counts - 1) <= SILENCE_FACTOR * span))


def forecast_late_sensors(
    state: State,
    config: Config,
    engine: ForecastEngine,
    newest_hours: Mapping[int, int],
    now: float,
    on_provisional: Callable[[ForecastSet], None],
) -> Steps[None]:
    """Update each sensor's health, and forecast, from the closed hour that `newest_hours` gives for its id.

    A forecast is stored, and so scored, only if its first lead has not ended at the site's time `now`.
    `on_provisional` receives the others.
    """
    closed_hour = state.values.closed_hour
    for origin in sorted({hour for hour in newest_hours.values() if hour > closed_hour - DAY}):
        rows = np.array(sorted(sensor_id for sensor_id, hour in newest_hours.items() if hour == origin))
        raw = state.hours.read_range("raw", origin - (LOOKBACK_HOURS + 1) * HOUR, origin + HOUR)
        table, health = yield from screen_in_steps(raw, config, last_hours=2)
        rows = rows[health[rows, -1] != Health.STALE]
        state.sensors.set_health(zip(health[rows, -1].tolist(), rows.tolist(), strict=True))
        if not rows.size or max(now, closed_hour + HOUR) >= origin + _MAX_ORIGIN_AGE:
            continue
        if origin == closed_hour and now < origin + 2 * HOUR:
            yield from engine.forecast_open_hour(table, rows, engine.store_forecasts)
        elif config.provisional:
            yield from engine.forecast_open_hour(table, rows, on_provisional)
