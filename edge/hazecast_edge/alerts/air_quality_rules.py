"""Raises, escalates and clears poor-air alerts, from confirmed readings and from each hour's forecasts.

Any one sensor raises its group's alert. Clearing has hysteresis: all sensors must stay low for several hours.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta, tzinfo
from functools import partial
from typing import NamedTuple

import numpy as np

from hazecast_edge.alerts.alert_state import AirEpisode, Alert, format_title, get_alert_group
from hazecast_edge.aqi.limits import get_pollutant_limits
from hazecast_edge.aqi.monitor import ConditionsMonitor, Exceedance, PollutantLevel
from hazecast_edge.aqi.sentences import (
    format_category,
    format_concentration,
    format_local_time,
    get_pollutant_label,
)
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.text import format_names
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import ForecastBatch
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR, format_time, round_down_to_hour

CLEAR_RATIO = 0.8  # of the limits that raise an alert
CLEAR_HOURS = 3
DEESCALATION_HOURS = 6  # below a category, after which a return to it is announced again
_SILENT_SENSOR_TIMEOUT = DAY  # after which a sensor that was high no longer keeps its group's episode open
_NO_SEVERITY = -1


class _Evidence(NamedTuple):
    """One sensor's reason for an alert. A severity is the position of a category in the standard."""

    severity: int  # the highest, observed or forecast
    ratio: float  # to the alert limit
    observed_severity: int
    sensor: str
    pollutant: str
    hour: int
    format_message: Callable[[], str]  # only the worst evidence is put into words
    is_saturated: bool = False


class AirQualityRules:
    """Updates `episodes` in place. For each hour, call the `add_` methods and then `evaluate_hour`."""

    def __init__(
        self, episodes: dict[str, AirEpisode], config: Config, zone: tzinfo, monitor: ConditionsMonitor
    ) -> None:
        self._episodes, self._config, self._zone, self._monitor = episodes, config, zone, monitor
        self._settings = settings = config.answers.alerts
        self._limits = get_pollutant_limits(config.answers)
        self._has_levels = bool(settings.level or not settings.chance)
        self._categories = [category.name for category in STANDARDS[config.answers.standard].categories]
        # By group, for the current hour.
        self._ratios: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._evidence: defaultdict[str, list[_Evidence]] = defaultdict(list)
        self._severities: defaultdict[str, int] = defaultdict(lambda: _NO_SEVERITY)
        for group, episode in list(episodes.items()):
            if all(get_alert_group(sensor, config) != group for sensor in episode.alert.sensors):
                del episodes[group]  # its sensors moved to other groups, so it could never be cleared

    def evaluate_exceedances(self, exceedances: Iterable[Exceedance], grid_offset: int = 0) -> list[Alert]:
        """Return the alerts that confirmed readings raise or escalate: at most one for each group."""
        by_group: defaultdict[str, list[_Evidence]] = defaultdict(list)
        for sensor, pollutant, level, _ in exceedances if self._has_levels else ():
            value = level.level or 0
            severity = self._get_severity(pollutant, value)
            format_message = partial(self._describe_level, sensor, pollutant, level)
            hour, ratio = round_down_to_hour(level.time, grid_offset), value / level.limits.alert
            by_group[get_alert_group(sensor, self._config)].append(
                _Evidence(
                    severity, ratio, severity, sensor, pollutant, hour, format_message, level.is_saturated
                )
            )
        return [alert for group, evidence in by_group.items() for alert in self._raise_alert(group, evidence)]

    def add_batch(self, batch: ForecastBatch) -> None:
        """Record how far each sensor's forecast of one pollutant is from the limits."""
        pollutant = batch.target.quantity
        if pollutant != "pm25" and not (self._has_levels and pollutant in self._limits):
            return
        limit = self._limits[pollutant].alert if self._has_levels else np.inf
        hours = np.concatenate([batch.recent[:, -1:], batch.median[:, : self._settings.within_hours]], axis=1)
        probabilities = batch.exceedance_probability[:, :2]
        max_probability = self._settings.chance if pollutant == "pm25" else None
        peaks = hours.max(axis=1)
        ratios = np.maximum(peaks / limit, probabilities.max(axis=1) / (max_probability or np.inf))
        rows = zip(batch.sensors, ratios.tolist(), peaks.tolist(), hours[:, 0].tolist(), strict=True)
        for row, (sensor, ratio, peak, observed) in enumerate(rows):
            group = get_alert_group(sensor, self._config)
            self._record_ratio(group, sensor, pollutant, ratio)
            if ratio > 1 and not self._monitor.has_outlier(sensor, batch.origin, pollutant):
                severity = self._get_severity(pollutant, peak)
                observed_severity = (
                    self._get_severity(pollutant, observed) if observed > limit else _NO_SEVERITY
                )
                self._severities[group] = max(self._severities[group], severity)
                if peak > limit:
                    describe = partial(
                        self._describe_rise, sensor, pollutant, batch.origin, hours[row], limit
                    )
                else:
                    describe = partial(
                        _describe_chance, sensor, batch.first_day, batch.threshold, probabilities[row]
                    )
                self._evidence[group].append(
                    _Evidence(severity, ratio, observed_severity, sensor, pollutant, batch.origin, describe)
                )

    def add_observations(self, table: HourlyTable) -> None:
        """Record the hour's means of the other pollutants, which keep an episode open with no forecast."""
        for pollutant in (self._limits.keys() - {"pm25"}) & {*table.quantities} if self._has_levels else ():
            values, limit = table.get_column(pollutant)[:, -1], self._limits[pollutant].alert
            for row in np.flatnonzero(~np.isnan(values)).tolist():
                sensor, value = table.sensors[row], float(values[row])
                if (group := get_alert_group(sensor, self._config)) in self._episodes:
                    self._record_ratio(group, sensor, pollutant, value / limit)
                    self._severities[group] = max(
                        self._severities[group], self._get_severity(pollutant, value)
                    )

    def evaluate_hour(self, hour: int) -> list[Alert]:
        """Return the alerts raised, escalated or cleared at `hour`. A silent group keeps its state."""
        alerts: list[Alert] = []
        for group, ratios in self._ratios.items():
            alerts += self._raise_alert(group, self._evidence[group])
            if group in self._episodes:
                alerts += self._update_episode(group, ratios, hour)
        for by_group in (self._ratios, self._evidence, self._severities):
            by_group.clear()
        return alerts

    def _raise_alert(self, group: str, evidence: list[_Evidence]) -> Iterator[Alert]:
        """Open or update the group's episode, and yield an alert if `evidence` is worse than announced."""
        episode = self._episodes.get(group)
        evidence = sorted(evidence, key=lambda item: (-item.severity, -item.ratio, item.sensor))
        if news := [item for item in evidence if not episode or _is_worse_than_announced(item, episode)]:
            worst = news[0]
            sensors = [*dict.fromkeys(item.sensor for item in (worst, *evidence))]
            suffix = f" Also at {format_names(sensors[1:])}." if sensors[1:] else ""
            alert = Alert(
                kind="air",
                state="raised",
                group=group,
                hour=format_time(worst.hour),
                sensors=sensors,
                title=format_title("Poor air, getting worse" if episode else "Poor air", group),
                message=worst.format_message() + suffix,
                escalated=episode is not None,
                pollutant=worst.pollutant,
                category=self._categories[worst.severity],
            )
            episode = self._episodes.setdefault(group, AirEpisode(alert, {}))
            episode.alert = alert
            yield alert
        for item in evidence if episode else ():
            assert episode
            last_high_hour = episode.last_high_hour.get(item.sensor, item.hour)
            episode.last_high_hour[item.sensor], episode.low_hours = max(last_high_hour, item.hour), 0
            if item.is_saturated:  # it may be broken, and must not mask a real rise at another sensor
                episode.has_saturation = True
            elif item.severity >= episode.severity:
                episode.severity, episode.severity_hour = item.severity, max(item.hour, episode.severity_hour)
            if not item.is_saturated:
                episode.observed_severity = max(episode.observed_severity, item.observed_severity)

    def _update_episode(self, group: str, ratios: dict[str, float], hour: int) -> Iterator[Alert]:
        """Advance the group's episode by one hour, and yield an alert if that clears it."""
        episode, severity = self._episodes[group], self._severities[group]
        if severity >= episode.severity:
            episode.severity_hour = max(hour, episode.severity_hour)
        elif hour - episode.severity_hour >= DEESCALATION_HOURS * HOUR and severity != _NO_SEVERITY:
            episode.severity, episode.severity_hour = severity, hour
            episode.observed_severity = min(episode.observed_severity, severity)
        silent = [name for name in episode.last_high_hour if name not in ratios]
        episode.last_high_hour = {name: hour for name, ratio in ratios.items() if ratio > CLEAR_RATIO} | {
            name: last for name, last in episode.last_high_hour.items() if name not in ratios or last > hour
        }
        is_low = all(hour - last > _SILENT_SENSOR_TIMEOUT for last in episode.last_high_hour.values())
        episode.low_hours = episode.low_hours + 1 if is_low else 0
        if episode.low_hours >= CLEAR_HOURS and not any(self._is_high_after(name, hour) for name in ratios):
            del self._episodes[group]
            suffix = f" There is no word from {format_names(silent)}." if silent else ""
            yield Alert(
                kind="air",
                state="cleared",
                group=group,
                hour=format_time(hour),
                sensors=[*ratios],
                title=format_title("The air has improved", group),
                message=f"By {self._format_timestamp(hour + HOUR)}, readings and forecasts had been well "
                f"under the limit for {CLEAR_HOURS} hours at {format_names([*ratios])}.{suffix}",
            )

    def _is_high_after(self, sensor: str, hour: int) -> bool:
        """Return whether the newest readings contradict good news about `hour`. A replay's are far later."""
        levels = self._monitor.get_conditions(sensor).values() if self._has_levels else ()
        return any((item.is_high or item.is_unconfirmed) and 0 <= item.time - hour < DAY for item in levels)

    def _record_ratio(self, group: str, sensor: str, pollutant: str, ratio: float) -> None:
        """Ignore another pollutant's low ratio at a PM2.5 sensor, whose silence must not clear an alert."""
        if pollutant == "pm25" or ratio > CLEAR_RATIO or "pm25" not in self._monitor.get_conditions(sensor):
            self._ratios[group][sensor] = max(ratio, self._ratios[group].get(sensor, 0))

    def _get_severity(self, pollutant: str, concentration: float) -> int:
        """Return the position of the first category with the name of the one that `concentration` is in."""
        position = self._limits[pollutant].get_category_position(round(float(concentration), 1))
        return self._categories.index(self._categories[position])

    def _describe_level(self, sensor: str, pollutant: str, level: PollutantLevel) -> str:
        value, time = level.level or 0, self._format_timestamp(level.time)
        subject, amount = f"{get_pollutant_label(pollutant, True)} at {sensor}", format_concentration(value)
        if level.is_saturated:
            return f"{subject} was at least {amount} at {time}, or the sensor is broken."
        category = self._categories[self._get_severity(pollutant, value)]
        return f"{subject} was {amount} at {time}: the air is {format_category(category)}."

    def _describe_rise(self, sensor: str, pollutant: str, origin: int, hours: Floats, limit: float) -> str:
        """Return the message for `hours` that exceed `limit`. They start with `origin`."""
        label = get_pollutant_label(pollutant, True)
        first_lead, peak_lead = int(np.argmax(hours > limit)), int(hours.argmax())
        first_time, peak_time = (
            self._format_timestamp(origin + HOUR * lead) for lead in (first_lead, peak_lead)
        )
        first_value, peak_value = (
            format_concentration(hours[first_lead]),
            format_concentration(hours[peak_lead]),
        )
        if first_lead == 0:
            opening = f"{label} at {sensor} was {first_value} in the hour from {first_time}"
        else:
            opening = f"{label} at {sensor} should reach {first_value} at {first_time}"
        if peak_lead > first_lead:
            return f"{opening}, and should peak at {peak_value} around {peak_time}."
        return f"{opening}."

    def _format_timestamp(self, timestamp: int) -> str:
        return format_local_time(datetime.fromtimestamp(timestamp, self._zone))


def _describe_chance(sensor: str, first_day: date, threshold: float, probabilities: Floats) -> str:
    day = first_day + timedelta(int(probabilities.argmax()))
    return (
        f"There is a {probabilities.max():.0%} chance that the mean PM2.5 at {sensor} passes "
        f"{format_concentration(threshold)} on {day:%a} {day.day} {day:%b}."
    )


def _is_worse_than_announced(evidence: _Evidence, episode: AirEpisode) -> bool:
    """Count a forecast category again once it is observed, since the first alert may be a day old."""
    if evidence.is_saturated and episode.has_saturation:
        return False
    return evidence.severity > episode.severity or evidence.observed_severity > episode.observed_severity
