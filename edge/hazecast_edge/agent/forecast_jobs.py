"""The agent's long jobs: closing an hour, applying late readings, and forecasting between closes.

One runs at a time. Between its steps the agent ingests and commits, so a job leaves the state consistent at
every `yield`.
"""

import math
from collections.abc import Callable
from operator import methodcaller
from typing import Protocol

from hazecast_edge.agent.service_group import ServiceGroup, log_or_raise
from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.inference.model_file import Model
from hazecast_edge.ingest.ingestor import ReadingIngestor
from hazecast_edge.pipeline.aggregation import HourlyAggregator
from hazecast_edge.pipeline.forecast_engine import ForecastEngine
from hazecast_edge.pipeline.provisional import ProvisionalScheduler
from hazecast_edge.pipeline.slow_sensors import forecast_late_sensors
from hazecast_edge.service import ServiceHost
from hazecast_edge.storage.retention import prune_state
from hazecast_edge.storage.state import State

_MAX_UNCOMMITTED_FORECASTS = 2000  # about 4 MB, so that no commit takes long


class JobHost(ServiceHost, Protocol):
    def commit(self) -> None: ...


class ForecastJobs:
    def __init__(
        self,
        host: JobHost,
        state: State,
        model: Model,
        services: ServiceGroup,
        ingestor: ReadingIngestor,
        aggregator: HourlyAggregator,
        provisional: ProvisionalScheduler,
    ) -> None:
        self._host, self._state, self._services = host, state, services
        self._ingestor, self._aggregator, self._provisional = ingestor, aggregator, provisional
        self.newest_forecast_id = state.forecasts.get_last_id()  # of those that are ready for the services
        self._uncommitted_count = 0
        self.switch_model(model)

    def switch_model(self, model: Model) -> None:
        self.engine = ForecastEngine(self._state, self._host.config, model, self._host.zone)

    def apply_late_readings(self, end: float = math.inf) -> Steps[None]:
        """Update the hours before `end` that have late readings."""
        if changed_hour := (yield from self._aggregator.late_readings.update_hours(end)):
            self.engine.invalidate_from(changed_hour)

    def close_hour(self, hour: int) -> Steps[None]:
        """Screen `hour` and forecast from it. It is stored last, so that a restart closes it again."""
        host, aggregator = self._host, self._aggregator
        aggregator.begin_close(hour)  # before any yield, at which an earlier hour could open
        yield from self._store_arrivals(end=hour)
        closing = yield from aggregator.screen_closing_hour(hour)
        table = closing.screened.table
        if (yield from self._run_model(lambda engine: engine.process_hour(table, self._report_stored))):
            host.set_alarm("model", None)
        host.set_alarm("targets", self.engine.format_limit_alarm())
        aggregator.store_hour(closing)
        self._services.notify_services(lambda service: service.on_hour_stored(hour))
        self._commit_forecasts()
        self._provisional.request_open_hours()
        yield
        yield from self._services.notify_in_steps(lambda service: service.on_hour_closed(hour))
        yield from self._prune_state(hour)

    def forecast_late_uploads(self) -> Steps[None]:
        """Forecast the sensors whose newest readings arrived after their hour had closed."""
        hours, self._aggregator.pending_late_hours = self._aggregator.pending_late_hours, {}
        yield from self._store_arrivals()
        provisional_sets: list[ForecastSet] = []
        config, site_time = self._host.config, self._aggregator.site_time.get_time()
        yield from self._run_model(
            lambda engine: forecast_late_sensors(
                self._state, config, engine, hours, site_time, provisional_sets.append
            )
        )
        self._commit_forecasts()
        for forecasts in provisional_sets:
            self.dispatch_forecasts(forecasts)
            yield

    def forecast_open_hours(self) -> Steps[None]:
        yield from self._run_model(
            lambda engine: self._provisional.forecast_due_sensors(engine, self.dispatch_forecasts)
        )

    def dispatch_forecasts(self, forecasts: ForecastSet) -> None:
        self._services.notify_services(lambda service: service.on_forecasts(forecasts))

    def _report_stored(self, forecasts: ForecastSet) -> None:
        self._uncommitted_count += sum(len(batch.sensors) for batch in forecasts.batches.values())
        if self._uncommitted_count >= _MAX_UNCOMMITTED_FORECASTS:
            self._uncommitted_count = 0
            self._host.commit()
        self._services.notify_services(lambda service: service.on_forecasts_stored(forecasts))

    def _prune_state(self, hour: int) -> Steps[None]:
        retention, is_clock_reliable = self._host.config.keep, not self._host.clock.unsynchronized_reason
        for _ in prune_state(self._state, retention, hour, is_clock_reliable, self._apply_expiring_readings):
            self._aggregator.on_pruned()
            yield
        self._aggregator.on_pruned()

    def _apply_expiring_readings(self, end: int) -> Steps[None]:
        """Leave no late reading pending before `end`. A stream of them must not keep the close running."""
        yield from self.apply_late_readings(end)
        run_steps(self.apply_late_readings(end))  # any that arrived between those steps

    def _store_arrivals(self, end: float = math.inf) -> Steps[None]:
        yield from self.apply_late_readings(end)
        self._ingestor.save_last_seen(force=True)

    def _commit_forecasts(self) -> None:
        self._host.commit()
        self._uncommitted_count = 0
        self.newest_forecast_id = self._state.forecasts.get_last_id()

    def _run_model(self, start_task: Callable[[ForecastEngine], Steps[None]]) -> Steps[bool]:
        """Run the task, again whenever a service replaces the model, and return whether it succeeded."""
        engine, has_failed = None, False
        while engine is not self.engine:
            engine = self.engine
            try:
                for _ in start_task(engine):
                    yield
                    if engine is not self.engine:
                        break
                else:
                    if has_failed:
                        self._host.set_alarm("model", None)
                    return True
            except Exception as error:
                log_or_raise(error)
                has_failed = True
                self._host.set_alarm("model", f"Inference failed: {error}")
                self._services.notify_services(methodcaller("on_model_failure", error))
        return False
