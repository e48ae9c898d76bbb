"""Download archived Open-Meteo runs within its rate limit, with a cache so that a rerun resumes."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.services import OutlookConfig
from hazecast_edge.data.outlook import Outlook, decode_outlook, encode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.net.http_client import HttpRequestError, fetch_url
from hazecast_edge.weather.open_meteo import (
    CAMS_VARIABLES,
    FIRST_WEATHER_RUN,
    RUN_DELAY,
    RUN_INTERVAL,
    OpenMeteoClient,
)

REQUEST_DELAY_SECONDS = 0.15  # Open-Meteo's public servers allow 600 requests a minute
RETRY_DELAYS_SECONDS = (2.0, 8.0, 30.0)
RATE_LIMIT_DELAY_SECONDS = 61.0


def list_runs(start: int, end: int) -> range:
    """Return the times of the runs that forecasts from `start` to `end` would have used, in epoch seconds."""
    first_run = (start - RUN_DELAY) // RUN_INTERVAL * RUN_INTERVAL
    return range(max(first_run, FIRST_WEATHER_RUN), end - RUN_DELAY + 1, RUN_INTERVAL)


def fetch_runs(
    settings: OutlookConfig, runs: Iterable[int], cache_directory: Path, on_progress: Callable[[], object]
) -> list[Outlook]:
    """Return the outlook of each of `runs` that the archive has, and call `on_progress` once per run."""
    cams_variables = settings.cams and tuple(CAMS_VARIABLES)
    cache_key = repr((settings.latitude, settings.longitude, cams_variables, settings.server))
    directory = cache_directory / hashlib.sha256(cache_key.encode()).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    client = OpenMeteoClient(
        settings, partial(_download_with_retry, 0 if settings.server else REQUEST_DELAY_SECONDS)
    )
    outlooks: list[Outlook] = []
    for run in runs:
        try:
            if outlook := _load_or_fetch_run(client, run, directory / f"{run}.json"):
                outlooks.append(outlook)
        except (HttpRequestError, BadMessageError) as error:
            message = f"Cannot get a run from Open-Meteo ({error}). {_suggest_remedy(error, settings)}"
            if outlooks:
                message += f" The {len(outlooks):,} runs so far are cached, and will not be requested again."
            raise UserError(message) from None
        on_progress()
    return outlooks


def _suggest_remedy(error: Exception, settings: OutlookConfig) -> str:
    if isinstance(error, HttpRequestError) and error.status in (401, 403) and settings.read_api_key():
        return (
            "Archived runs need a key of the Professional plan or above. With a Standard key, train on the "
            "output of `hazecast-edge export outlooks`, or use the starter, which needs no archive."
        )
    return "Run the command again later."


def _load_or_fetch_run(client: OpenMeteoClient, run: int, cache_path: Path) -> Outlook | None:
    with suppress(FileNotFoundError, BadMessageError):
        return decode_outlook(cache_path.read_bytes(), QUANTITIES)
    if outlook := client.fetch_archived(run):
        cache_path.write_bytes(encode_outlook(outlook))
    return outlook


def _download_with_retry(initial_delay: float, url: str, max_bytes: int) -> bytes:
    """Retry after a transient error or a short rate limit, but not after the hourly or daily limit."""
    time.sleep(initial_delay)
    for retry_delay in RETRY_DELAYS_SECONDS:
        try:
            return fetch_url(url, max_bytes)
        except HttpRequestError as error:
            if error.status == 429 and "Minutely" in str(error):
                time.sleep(RATE_LIMIT_DELAY_SECONDS)
            elif error.status is None or error.status >= 500 or "concurrent" in str(error).lower():
                time.sleep(retry_delay)
            else:
                raise
    return fetch_url(url, max_bytes)
