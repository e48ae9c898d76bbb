"""Raises and clears alerts for broken or silent sensors.

Each sensor has its own episode, so that a permanently broken one cannot mask the next fault.
Episodes of one group that start or end in the same hour share an alert.
"""

from collections import defaultdict
from collections.abc import Mapping

from hazecast_edge.alerts.alert_state import Alert, FaultEpisode, Transition, format_title, get_alert_group
from hazecast_edge.common.text import format_names
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import format_time
from hazecast_edge.quality.health import Health

RECOVERY_HOURS = 6  # consecutive valid hours that clear an alert


class SensorFaultRules:
    """Updates `episodes`, which are keyed by sensor, in place."""

    def __init__(self, episodes: dict[str, FaultEpisode], config: Config) -> None:
        self._episodes, self._config = episodes, config
        self._min_broken_hours = config.answers.alerts.broken_hours

    def evaluate_hour(self, hour: int, health: Mapping[str, Health]) -> list[Alert]:
        """Return the alerts raised or cleared at `hour`. A sensor that `health` omits counts as OK."""
        broken = {sensor: status for sensor, status in health.items() if status.broken}
        raised: dict[str, Health] = {}
        cleared: dict[str, Health] = {}
        for sensor, status in broken.items():
            if status is not Health.EXCLUDED:  # the user configured that
                episode = self._episodes.setdefault(sensor, FaultEpisode())
                episode.valid_hours = 0
                if not episode.is_raised:
                    episode.broken_hours += 1
                    if episode.broken_hours >= self._min_broken_hours:
                        episode.is_raised, raised[sensor] = True, status
        for sensor in [sensor for sensor in self._episodes if sensor not in broken]:
            episode = self._episodes[sensor]
            episode.valid_hours += 1
            if not episode.is_raised or episode.valid_hours >= RECOVERY_HOURS:
                del self._episodes[sensor]
                if episode.is_raised:
                    cleared[sensor] = Health.OK
        return self._build_alerts("raised", raised, hour) + self._build_alerts("cleared", cleared, hour)

    def raise_silence_alerts(self, hour: int, sensors: list[str]) -> list[Alert]:
        """Return alerts for the silent `sensors` that have none yet.

        No hour closes while all sensors are silent, so `evaluate_hour` cannot detect that case.
        """
        unreported = [
            name for name in sensors if not (name in self._episodes and self._episodes[name].is_raised)
        ]
        self._episodes |= {sensor: FaultEpisode(is_raised=True) for sensor in unreported}
        return self._build_alerts("raised", dict.fromkeys(unreported, Health.STALE), hour)

    def _build_alerts(self, transition: Transition, health: dict[str, Health], hour: int) -> list[Alert]:
        groups: defaultdict[str, dict[Health, list[str]]] = defaultdict(dict)
        for sensor, status in health.items():
            groups[get_alert_group(sensor, self._config)].setdefault(status, []).append(sensor)
        alerts = []
        for group, by_status in groups.items():
            sensors = [sensor for names in by_status.values() for sensor in names]
            subject = "A sensor" if len(sensors) == 1 else f"{len(sensors)} sensors"
            verb = "recovered" if transition == "cleared" else "stopped working"
            lines = (f"{format_names(names)}: {status.reason}" for status, names in by_status.items())
            alerts.append(
                Alert(
                    kind="sensor",
                    state=transition,
                    group=group,
                    hour=format_time(hour),
                    sensors=sensors,
                    title=format_title(f"{subject} {verb}", group),
                    message="\n".join(lines),
                )
            )
        return alerts
