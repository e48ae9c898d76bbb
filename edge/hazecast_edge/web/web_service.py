"""Runs the page server, and shares the agent's in-memory state with it."""

import logging
import time
from typing import TYPE_CHECKING

from hazecast_edge.aqi.monitor import MonitorHost
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.times import DAY
from hazecast_edge.service import Service
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.web.site_snapshot import LiveState

if TYPE_CHECKING:
    from hazecast_edge.web.page_server import PageServer

log = logging.getLogger(__name__)


class WebService(Service):
    def __init__(self, host: MonitorHost, values: KeyValueStore) -> None:
        super().__init__(host)
        self._values = values
        self._live_state = LiveState(host.config, host.zone, host.monitor, time.monotonic())
        self._server = self._start_server()
        values.page_url = self._server.url if self._server else None

    def on_forecasts(self, forecasts: ForecastSet) -> None:
        if forecasts.provisional and self._server:
            if self._live_state.provisional or self._values.closed_hour:
                self._add_provisional(forecasts)
            else:  # without a commit, a new site's page would show a forecast but no readings
                self.host.request_commit(lambda: self._add_provisional(forecasts))
        elif provisional := self._live_state.provisional:
            for sensor in forecasts.sensors:
                if sensor in provisional and provisional[sensor].origin <= forecasts.origin:
                    del provisional[sensor]

    def on_hour_closed(self, hour: int) -> None:
        # A late upload's forecast has an earlier origin, and stays until the sensor has a newer one.
        self._live_state.provisional = {
            sensor: forecasts
            for sensor, forecasts in self._live_state.provisional.items()
            if hour - DAY < forecasts.origin != hour
        }

    def on_tick(self) -> None:
        self._live_state.last_tick_at = time.monotonic()

    def stop(self) -> None:
        if self._server:
            self._server.stop()

    def _add_provisional(self, forecasts: ForecastSet) -> None:
        self._live_state.provisional.update(dict.fromkeys(forecasts.sensors, forecasts))

    def _start_server(self) -> PageServer | None:
        settings = self.host.config.web
        if not (address := settings.parse_address()):
            return None
        from hazecast_edge.web.page_server import PageServer  # lazily, to save memory with --http off

        try:
            server = PageServer(address, self._live_state)
        except OSError as error:
            message = (
                f"Cannot serve the page on {address[0]}:{address[1]}: {error.strerror}. "
                "Choose another address with --http HOST:PORT, or none with --http off."
            )
            if settings.listen:
                raise UserError(message) from None
            log.warning(message)  # a busy default port must not stop forecasting
            return None
        server.start()
        log.info("The page is %s", f"behind {settings.proxy}" if settings.proxy else f"at {server.url}")
        return server
