"""Keeps a persistent session's subscriptions within the quotas of hosted brokers."""

from collections import defaultdict
from collections.abc import Sequence

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from hazecast_edge.data.times import MINUTE
from hazecast_edge.net.mqtt_client import (
    QUOTA_EXCEEDED_CODE,
    SESSION_EXPIRY_SECONDS,
    SessionGrant,
    batch_filters,
)
from hazecast_edge.net.topics import remove_redundant_filters

MIN_SUBSCRIPTION_QUOTA = 10  # EMQX Serverless's; AWS IoT allows 50


class Subscriptions:
    """Subscribes in small packets, and merges filters into wildcards if they exceed the broker's quota.

    Attributes:
        filters: The requested filters, which cover `required_filters`.
        denied: The reason code of each of those that the broker refused.
    """

    def __init__(self, required_filters: list[str], previous_filters: Sequence[str]) -> None:
        self.filters, self.denied = required_filters, dict[str, ReasonCode]()
        self._session_filters = list(previous_filters)  # those that a resumed session may have
        self._pending_batches: dict[int | None, list[str]] = {}  # by packet identifier
        # Keep the wildcards of the previous run: readings published while they are replaced would be lost.
        if len(required_filters) > MIN_SUBSCRIPTION_QUOTA:
            merged = merge_filters(required_filters, len(previous_filters))
            self.filters = merged if set(merged) == set(previous_filters) else required_filters

    def send_requests(self, client: Client) -> None:
        """Unsubscribe from obsolete filters, which frees quota, and subscribe to `filters`."""
        for batch in batch_filters(topic for topic in self._session_filters if topic not in self.filters):
            client.unsubscribe(batch)
        self._pending_batches = {
            client.subscribe([(topic, 1) for topic in batch])[1]: batch
            for batch in batch_filters(self.filters)
        }
        self.denied = {}

    def handle_suback(self, client: Client, packet_id: int, reasons: list[ReasonCode]) -> bool:
        """Record a SUBACK, and return whether it was the last one."""
        batch = self._pending_batches.pop(packet_id, [])
        self.denied |= {topic: code for topic, code in zip(batch, reasons, strict=False) if code.is_failure}
        if self._pending_batches:
            return False
        self._session_filters = self.filters
        if self._is_over_quota():
            merged = merge_filters(self.filters, len(self.filters) - len(self.denied))
            if merged != self.filters:
                self.filters = merged
                self.send_requests(client)
        return not self._pending_batches

    def describe_denial(self, optional_filters: Sequence[str]) -> str | None:
        """Return the predicate of an error about the broker, or None if it denied no essential filter."""
        if not (denied := [topic for topic in self.denied if topic not in optional_filters]):
            return None
        remedy = "Raise its subscription quota" if self._is_over_quota() else "Check its access list"
        return f"refuses {', '.join(denied)}. {remedy}."

    def _is_over_quota(self) -> bool:
        return any(code.value == QUOTA_EXCEEDED_CODE for code in self.denied.values())


def describe_short_expiry(url: str, grant: SessionGrant) -> str | None:
    """Return a warning, or None if the broker at `url` granted the requested session expiry."""
    if grant.expiry_seconds >= SESSION_EXPIRY_SECONDS:
        return None
    return (
        f"The broker at {url} limits the session expiry to {grant.expiry_seconds // MINUTE:,} minutes, so it "
        "discards the readings of any longer outage of this agent. Raise its session expiry limit."
    )


def merge_filters(filters: list[str], max_count: int) -> list[str]:
    """Return at most `max_count` filters that cover `filters`, or as few as possible, in the same order.

    Each step replaces the largest set of filters that differ in only one level by a `+` at that level.
    """
    while len(filters) > max_count:
        members_by_wildcard = defaultdict[str, set[str]](set)
        for topic_filter in filters:
            levels = topic_filter.split("/")
            for index in range(1, len(levels) - (levels[-1] == "#")):
                members_by_wildcard["/".join([*levels[:index], "+", *levels[index + 1 :]])].add(topic_filter)
        wildcard, members = max(
            members_by_wildcard.items(), key=lambda item: len(item[1]), default=("", set())
        )
        if len(members) < 2:
            break
        filters = remove_redundant_filters([wildcard if topic in members else topic for topic in filters])
    return filters
