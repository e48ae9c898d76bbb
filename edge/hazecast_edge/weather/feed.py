"""Polls the configured provider, and backfills the past weather that no stored outlook covers.

Scheduling and storage run on the agent's thread. A worker thread runs one request at a time.
"""

import logging
import math
import random
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hazecast_edge.common.backoff import Backoff
from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.services import MET_NORWAY, OutlookConfig
from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT
from hazecast_edge.data.outlook import Outlook, decode_outlook, encode_outlook
from hazecast_edge.data.quantities import Quantity
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.net.http_client import HttpRequestError
from hazecast_edge.service import ServiceHost
from hazecast_edge.storage.feed_state import CacheHeaders, Interval, load_feed_state, save_feed_state
from hazecast_edge.storage.hour_table import HourTable
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.message_tables import OutlookTable
from hazecast_edge.weather.met_norway import MetNorwayClient
from hazecast_edge.weather.open_meteo import OpenMeteoClient
from hazecast_edge.weather.past_weather import (
    MAX_PAST_DAYS,
    add_interval,
    find_next_request,
    get_recent_start,
)
from hazecast_edge.weather.provider import DEFAULT_INTERVAL_MINUTES, Provider, UrlProvider

log = logging.getLogger(__name__)

INITIAL_RETRY_SECONDS = 15.0  # short, because at boot the network may be about to come up
_MAX_EXPIRY_SECONDS = 12 * HOUR  # a wrong clock or Expires header must not stop the feed for longer
_RELOCATION_DEGREES = 0.25  # about three cells of the weather model's grid

_Result = Outlook | Exception | None


def create_provider(settings: OutlookConfig, quantities: Mapping[str, Quantity]) -> Provider:
    if settings.url:
        return UrlProvider(settings, quantities)
    return MetNorwayClient(settings) if settings.provider == MET_NORWAY else OpenMeteoClient(settings)


def is_same_run(outlook: Outlook, previous: Outlook) -> bool:
    """Return whether `outlook` repeats `previous` at their shared times, and adds no quantity."""
    _, rows, previous_rows = np.intersect1d(outlook.times, previous.times, return_indices=True)
    if not set(outlook.quantities) <= set(previous.quantities):
        return False
    columns = [previous.quantities.index(quantity) for quantity in outlook.quantities]
    differences = outlook.values[rows] - previous.values[np.ix_(previous_rows, columns)]
    return bool(not np.isnan(differences).all() and not np.nan_to_num(differences).any())


class OutlookFeed:
    def __init__(
        self,
        host: ServiceHost,
        provider: Provider,
        outlooks: OutlookTable,
        hours: HourTable,
        values: KeyValueStore,
    ) -> None:
        self._host, self._provider, self._clock = host, provider, host.clock
        self._outlooks, self._hours, self._values = outlooks, hours, values
        max_delay = 60 * (provider.settings.every_minutes or DEFAULT_INTERVAL_MINUTES)
        self._poll_backoff = Backoff(INITIAL_RETRY_SECONDS, max_delay)
        self._backfill_backoff = Backoff(INITIAL_RETRY_SECONDS, 3 * HOUR)
        self._is_fetching = self._is_history_refused = False
        self._state = load_feed_state(values)
        self._apply_settings()
        # Monotonic times. Each successful poll schedules a backfill.
        self._start_time, self._backfill_time = self._clock.monotonic(), math.inf
        self._schedule_poll(0)

    def start_due_request(self) -> None:
        """Start a poll or a request for past weather, if one is due and none is running."""
        now = self._clock.monotonic()
        # An outlook is issued at its arrival, so a clock in the past would offer it to earlier origins.
        is_clock_pending = (
            self._clock.unsynchronized_reason and now < self._start_time + SYNCHRONIZATION_TIMEOUT
        )
        if self._is_fetching or is_clock_pending:
            return
        if now >= self._poll_time:
            self._start_worker(partial(self._provider.fetch_latest, self._clock.wall), self._finish_poll)
        elif now >= self._backfill_time and isinstance(self._provider, OpenMeteoClient):
            self._backfill_time = math.inf
            if period := self._find_missing_period():
                fetch = partial(self._provider.fetch_past, *period, self._clock.wall)
                self._start_worker(fetch, partial(self._finish_backfill, period))

    def _apply_settings(self) -> None:
        """Discard what was remembered about another provider or location."""
        state, provider = self._state, self._provider
        latitude, longitude = provider.settings.latitude, provider.settings.longitude
        location = state.location if latitude is None or longitude is None else (latitude, longitude)
        if (state.source, state.location) != (provider.name, location):
            state.cache_headers = CacheHeaders()
        if location and state.location and math.dist(location, state.location) > _RELOCATION_DEGREES:
            # Past weather never overwrites, so that of mistyped coordinates would otherwise stay for good.
            self._outlooks.delete_outlooks(state.past_issues)
            state.covered, state.past_issues = [], []
        state.source, state.attribution, state.location = provider.name, provider.attribution, location
        state.error = state.past_error = None
        provider.cache_headers = state.cache_headers
        save_feed_state(self._values, state)
        if provider.attribution:
            log.info("%s.", "; ".join(attribution.text for attribution in provider.attribution))

    def _start_worker(self, fetch: Callable[[], Outlook | None], finish: Callable[[_Result], None]) -> None:
        def complete_request(result: _Result) -> None:
            self._is_fetching = False
            finish(result)
            save_feed_state(self._values, self._state)
            self._host.request_commit()

        def run_request() -> None:
            result: _Result
            try:
                result = fetch()
            except Exception as error:  # the feed must outlive any failure
                if not isinstance(error, HttpRequestError | BadMessageError):
                    log.exception("Unexpected error in the outlook feed")
                result = error
            self._host.call_soon(partial(complete_request, result))

        self._is_fetching = True
        # The thread is never joined, so that a stalled server cannot delay the agent's exit.
        threading.Thread(target=run_request, name="outlook", daemon=True).start()

    def _schedule_poll(self, delay_seconds: float) -> float:
        """Schedule the next poll, no earlier than the last response allows, and return its delay."""
        expiry_seconds = min(self._provider.cache_headers.expires - self._clock.wall(), _MAX_EXPIRY_SECONDS)
        if expiry_seconds > delay_seconds:
            delay_seconds = expiry_seconds + random.uniform(1, 60)
        self._poll_time = self._clock.monotonic() + delay_seconds
        return delay_seconds

    def _finish_poll(self, result: _Result) -> None:
        self._state.cache_headers = self._provider.cache_headers
        if isinstance(result, Exception):
            self._state.error = str(result)
            delay_seconds = self._schedule_poll(self._poll_backoff.record_failure())
            log.warning("No new outlook (%s). Retrying in %.0f s.", result, delay_seconds)
            return
        self._poll_backoff.reset()
        self._schedule_poll(self._provider.get_poll_delay(self._clock.wall()))
        self._state.error, self._backfill_time = None, self._clock.monotonic()
        if self._provider.warning:
            log.warning(self._provider.warning)
        if result and isinstance(self._provider, UrlProvider):  # its message has its own issue time
            self._outlooks.add_outlook(result.issued, encode_outlook(result))
        elif result and not self._is_already_stored(result):
            issued = self._store_outlook(result)
            self._state.covered = add_interval(self._state.covered, (issued, issued + MAX_OUTLOOK_AGE))

    def _is_already_stored(self, outlook: Outlook) -> bool:
        message = self._outlooks.get_newest_forecast(outlook.issued)
        quantities = self._host.config.known_quantities
        return message is not None and is_same_run(outlook, decode_outlook(message, quantities))

    def _find_missing_period(self) -> Interval | None:
        now = int(self._clock.wall())
        hours = [] if self._is_history_refused else self._hours.list_hours(now - MAX_PAST_DAYS * DAY)
        return find_next_request(self._state.covered, hours[0] if hours else None, now)

    def _finish_backfill(self, period: Interval, result: _Result) -> None:
        state, delay_seconds = self._state, 0.0
        if isinstance(result, Exception):
            state.past_error = str(result)
            is_refused = isinstance(result, HttpRequestError) and result.status in (400, 401, 403, 404)
            if is_refused and period[1] <= get_recent_start(int(self._clock.wall())):
                self._is_history_refused = True  # until the next start
                is_plan_limit = isinstance(result, HttpRequestError) and result.status == 403
                state.past_error += "; weather older than 92 days needs the Professional plan" * is_plan_limit
            else:
                delay_seconds = self._backfill_backoff.record_failure()
            log.warning("No past weather (%s).", state.past_error)
        else:
            self._backfill_backoff.reset()
            state.covered = add_interval(state.covered, period)
            state.past_error = state.past_error if self._is_history_refused else None
            if result:
                state.past_issues.append(self._store_outlook(result))
                log.info("Stored %.0f days of past weather.", len(result.times) / 24)
        self._backfill_time = self._clock.monotonic() + delay_seconds

    def _store_outlook(self, outlook: Outlook) -> int:
        """Store `outlook` at the first unused second from its arrival, and return that issue time."""
        while not self._outlooks.add_outlook(outlook.issued, encode_outlook(outlook)):
            outlook = replace(outlook, issued=outlook.issued + 1)
        return outlook.issued
