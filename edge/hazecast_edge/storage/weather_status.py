"""Describes whether the forecasts use the weather, or why they do not."""

import os
from typing import Any

import msgspec

from hazecast_edge.config.services import SUPERVISOR_TOKEN_VARIABLE
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.storage.feed_state import FeedState, load_feed_state
from hazecast_edge.storage.key_value_store import KeyValueStore


def describe_weather(values: KeyValueStore, issued: int | None) -> dict[str, Any]:
    """Return the `weather` object of the status. `issued` is the time of the newest stored forecast."""
    feed, usage = load_feed_state(values), values.weather_usage
    in_use, learned_days = usage.get("in_use", False), usage.get("learned_days", 0)
    if in_use:
        sentences = [f"Weather is in use{_format_learned_days(learned_days)}."]
    elif not usage.get("is_supported", True):
        sentences = ["Weather is not in use: this model was trained without an outlook."]
    else:
        sentences = [f"Weather is not in use{_format_reason(feed, issued, values.closed_hour)}"]
    if feed.error:
        sentences.append(f"The last request failed ({feed.error}).")
    if feed.past_error:
        sentences.append(f"Some past weather is missing ({feed.past_error}).")
    return {
        "in_use": in_use,
        "learned_days": learned_days,
        "summary": " ".join(sentences),
        "source": feed.source,
        "error": feed.error or feed.past_error,
        "attribution": msgspec.to_builtins([*feed.attribution]),
    }


def _format_learned_days(day_count: int) -> str:
    if not day_count:
        return "; no day of this site's response to it has been learned yet"
    return f", and the forecast has learned from {day_count:,} day{'s' * (day_count > 1)} of it"


def _format_reason(feed: FeedState, issued: int | None, closed_hour: int) -> str:
    if issued is None and feed.source:
        return f": no outlook has arrived from {feed.source} yet."
    if issued is None and SUPERVISOR_TOKEN_VARIABLE in os.environ:
        return ". To use it, turn it on in the app's Configuration tab."
    if issued is None:
        return ". To use it, give `latitude` and `longitude` under [outlook] in the configuration."
    if issued > closed_hour:
        return " yet: the outlook that has arrived applies from the next forecast."
    if closed_hour - issued > MAX_OUTLOOK_AGE:
        return f": the newest outlook, of {format_time(issued)}, is over {MAX_OUTLOOK_AGE // HOUR} hours old."
    return ": the last forecast had no outlook with weather for its hours."
