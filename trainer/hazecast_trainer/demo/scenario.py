"""The demo's data: a history to train on, followed by the days that are replayed up to now."""

from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR, get_standard_offset, get_system_zone, round_down_to_hour
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.demo.simulation import add_ozone, simulate_site
from hazecast_trainer.readers import History

REPLAY_DAYS = 10
SIMULATED_PAST_DAYS, SIMULATED_FUTURE_DAYS = 100, 7
SIMULATED_COORDINATES = (  # latitude and longitude of each sensor, in an imaginary town
    (50.001, 10.002),
    (50.009, 9.978),
    (49.992, 10.024),
    (49.99, 9.957),
    (50.007, 10.046),
)
MAX_DAYS, MAX_SENSORS = 365, 12  # of a user's history, to keep training short


@dataclass(frozen=True)
class Scenario:
    title: str
    description: str
    table: HourlyTable  # a simulated table continues past the current hour
    outlooks: list[Outlook]
    zone: tzinfo
    replay_start: int  # the first replayed hour; training uses only earlier hours
    current_hour: int
    coordinates: dict[str, tuple[float, float]]  # of the sensors that have them


def create_simulated_scenario(config: Config, now: int) -> Scenario:
    """Return a simulated site whose replay reaches `now` (Unix seconds)."""
    zone = config.zone or get_system_zone()
    site = simulate_site(
        SIMULATED_PAST_DAYS + SIMULATED_FUTURE_DAYS,
        len(SIMULATED_COORDINATES),
        start=now - SIMULATED_PAST_DAYS * DAY,
        utc_offset=get_standard_offset(zone, now),
        gap_fraction=0.01,
    )
    description = (
        f"Simulated a town: {len(SIMULATED_COORDINATES)} sensors of particles and ozone, "
        f"{SIMULATED_PAST_DAYS} days, and weather outlooks. None of it is real air."
    )
    current_hour = round_down_to_hour(now, site.table.start % HOUR)
    replay_start = current_hour - REPLAY_DAYS * DAY
    table, coordinates = (
        add_ozone(site.table),
        dict(zip(site.table.sensors, SIMULATED_COORDINATES, strict=True)),
    )
    return Scenario(
        "simulated sensors", description, table, site.outlooks, zone, replay_start, current_hour, coordinates
    )


def create_recorded_scenario(history: History, config: Config, now: int) -> Scenario:
    """Return `history` shifted to end at `now`, because the agent treats older forecasts as stale."""
    table = screen_hours(history.raw, config).table
    valid_hours = table.hours[~np.isnan(table.get_column("pm25")).all(axis=0)]
    valid_hours = valid_hours[valid_hours > valid_hours.max(initial=0) - MAX_DAYS * DAY]
    if len(valid_hours) < 3:
        raise UserError(
            f"The demo needs 3 valid hours of PM2.5, and the history has {len(valid_hours)}. "
            "`hazecast inspect` shows what was read."
        )
    current_hour = round_down_to_hour(now, table.start % HOUR)
    shift = current_hour - int(valid_hours[-1])
    if len(valid_hours) > 48:  # shift by whole days to keep the daily cycle; the last few hours are dropped
        shift += -shift % DAY
    hours = valid_hours[valid_hours + shift <= current_hour] + shift
    table = replace(table, start=table.start + shift).slice_hours(int(hours[0]), int(hours[-1]) + HOUR)
    last_quarter = hours[-max(3, len(hours) // 4) :]
    replay_start = max(int(hours[-1]) - REPLAY_DAYS * DAY, int(last_quarter[0]))

    valid_counts = (~np.isnan(table.slice_hours(replay_start, table.end).get_column("pm25"))).sum(axis=1)
    sensor_count = min(MAX_SENSORS, int(np.count_nonzero(valid_counts)))
    rows = np.sort(np.argsort(-valid_counts, kind="stable")[:sensor_count])
    built_in_quantities = [name for name in table.quantities if name not in config.quantities]
    table = replace(table, sensors=tuple(table.sensors[row] for row in rows), values=table.values[rows])
    table = table.select_quantities(built_in_quantities)

    duration = f"{table.length // 24} days" if table.length >= 48 else f"{table.length} hours"
    description = f"Took the last {duration} of your history"
    if sensor_count < len(valid_counts):
        description += f", from {sensor_count} of its {len(valid_counts)} sensors"
    description += ", with their dates moved so that they end now." if shift else "."
    coordinates = {
        name: settings.coordinates
        for name, settings in config.sensors.items()
        if settings.coordinates and name in table.sensors
    }
    return Scenario(
        "your readings, replayed",
        description,
        table,
        [],
        history.zone,
        replay_start,
        current_hour,
        coordinates,
    )
