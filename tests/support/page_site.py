"""The page's routes on a real state database, with a fake clock and no agent."""

import json
import time
from datetime import UTC
from types import SimpleNamespace

import msgspec
import numpy as np

from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.quality.health import Health
from hazecast_edge.web import routes
from hazecast_edge.web.site_snapshot import LiveState
from tests.support.clocks import FakeClock
from tests.support.forecasts import ORIGIN, make_forecast_batch


class PageSite:
    def __init__(self, state, monkeypatch, **settings):
        self.state, self.clock = state, FakeClock(ORIGIN + HOUR)
        config = msgspec.structs.replace(msgspec.convert(settings, Config), state=state.directory)
        self.live_state = LiveState(config, UTC, ConditionsMonitor(config, self.clock), time.monotonic())
        monkeypatch.setattr(routes, "time", SimpleNamespace(time=self.clock.wall, monotonic=time.monotonic))
        state.values.closed_hour = ORIGIN
        state.commit()

    def add_sensors(self, medians, health=Health.OK):
        """Give each sensor of `medians` that PM2.5 forecast, and a confirmed level at its first value."""
        now, sensors = int(self.clock.now), self.state.sensors
        levels = np.float32([np.ravel(values)[0] for values in medians.values()])
        table = HourlyTable(ORIGIN, tuple(medians), ("pm25",), levels[:, None, None])
        self.state.hours.merge_raw(table, overwrite=True)
        self.state.hours.save_screened(table)
        sensors.set_last_seen([(now, sensors.register_name(name)) for name in medians])
        sensors.set_health((health, sensor_id) for sensor_id in range(len(medians)))
        sensors.set_adaptation("pm25", [*range(len(medians))], create_adaptation_state(len(medians)))
        batch = make_forecast_batch(medians, observed=[np.nan])
        batch.recent[:, -1] = levels
        self.state.forecasts.add_batch(batch, "")
        self.state.commit()
        for name, level in zip(medians, levels.tolist(), strict=True):
            for age in range(1200, -1, -300):
                self.live_state.monitor.add_reading(name, now - age, {"pm25": level})

    def add_reading(self, sensor, **values):
        self.live_state.monitor.add_reading(sensor, int(self.clock.now), values)

    def get(self, target):
        path, _, query = target.partition("?")
        return routes.route_api_request(self.live_state, path, query)

    def get_json(self, target):
        return json.loads(self.get(target).body)
