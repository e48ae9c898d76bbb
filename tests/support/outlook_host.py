"""Runs the outlook service on a real state database, with a fake clock."""

import threading

import msgspec

from hazecast_edge.config.site import Config
from hazecast_edge.data.outlook import decode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import MINUTE
from hazecast_edge.storage.status import summarize_state
from hazecast_edge.weather.service import OutlookService
from tests.support.clocks import NOON
from tests.support.service_host import FakeServiceHost

START_TIME = NOON + 20 * MINUTE


class OutlookHost(FakeServiceHost):
    def __init__(self, state, server):
        super().__init__(state)
        self.server, self.clock.now = server, START_TIME
        server.get_time = self.clock.wall

    def start_service(self, **settings):
        """Start the service as after a crash, and complete the requests that are due."""
        state, defaults = self.state, {"latitude": 52.2, "longitude": 21, "server": self.server.url}
        state.db.rollback()
        self.config = msgspec.convert({"outlook": defaults | settings}, Config)
        self.services = [OutlookService(self, state.outlooks, state.hours, state.values)]
        self.complete_requests()

    def complete_requests(self):
        for _ in range(50):
            self.notify_services("on_tick")
            if (
                not any(thread.name == "outlook" for thread in threading.enumerate())
                and self.callbacks.empty()
            ):
                return
            callback = self.callbacks.get(timeout=30)
            for thread in threading.enumerate():
                if thread.name == "outlook":
                    thread.join(30)
            callback()
        raise AssertionError("The feed sent 50 requests without a delay.")

    def advance_seconds(self, seconds, step=5 * MINUTE):
        for _ in range(seconds // step):
            self.clock.advance(step)
            self.complete_requests()

    def list_outlooks(self, is_forecast=True):
        outlooks = (decode_outlook(message, QUANTITIES) for message in self.state.outlooks.list_since(0))
        return [outlook for outlook in outlooks if outlook.is_forecast == is_forecast]

    def get_weather_status(self):
        return summarize_state(self.state)["weather"]
