"""Each site's retained MQTT messages. They are unverified: any of the broker's clients may have sent them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from paho.mqtt.client import MQTTMessage, topic_matches_sub

from hazecast_edge.config.site import Config
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.net.topics import ALL_DEVICES, Topics
from hazecast_edge.updates.manifest import Manifest, parse_chunk_count
from hazecast_edge.updates.signatures import MAX_MESSAGE_BYTES
from hazecast_edge.updates.status_report import ConfigReport, StatusReport, Verdict

FETCH_TIMEOUT = 60  # seconds
IDLE_TIMEOUT = 0.15  # seconds without a message
MAX_SITE_DEPTH = (
    4  # levels that the `#` of a prefix matches; a real `#` would deliver every reading and chunk
)


@dataclass
class FleetSnapshot:
    """One site's devices, and its releases of the kind in `topics`."""

    topics: Topics
    is_one_of_several: bool = False  # whether a wildcard prefix found it
    reports: dict[str, StatusReport] = field(default_factory=dict)  # by device name
    unreadable: set[str] = field(default_factory=set)  # devices whose status is malformed or newer
    online: set[str] = field(default_factory=set)
    key_log: bytes = b""
    manifests: dict[str, bytes] = field(default_factory=dict)  # signed lines, by audience
    chunk_counts: dict[str, int] = field(default_factory=dict)  # by the artifact's SHA-256

    def format_device(self, name: str) -> str:
        """Return `name` as `--to` takes it: after its site's prefix, if there are several sites."""
        return f"{self.topics.prefix}/{name}" if self.is_one_of_several else name

    def get_update_report(self, device: str) -> StatusReport | ConfigReport | None:
        """Return the sequence and verdict for this kind of release, or None if `device` reports none."""
        report = self.reports.get(device)
        return report if not report or self.topics.release_kind == Manifest.KIND else report.config or None

    def get_verdict(self, device: str, sequence: int) -> Verdict | None:
        report = self.get_update_report(device)
        return report.verdict if report and report.verdict and report.verdict.sequence == sequence else None

    def apply_message(self, message: MQTTMessage) -> None:
        """Update the field that the topic of `message` belongs to. Ignore another site's message."""
        topic, payload, topics = message.topic, bytes(message.payload), self.topics
        if not topic.startswith(f"{topics.prefix}/"):
            return
        *_, parent_level, last_level = topic.split("/")
        if topic == topics.keys_topic:
            self.key_log = payload
        elif topic == topics.format_manifest_topic(ALL_DEVICES):
            self.manifests[ALL_DEVICES] = payload
        elif topic == topics.format_manifest_topic(last_level):
            self.manifests[last_level] = payload
        elif topic_matches_sub(topics.format_chunk_topic("+", 0), topic):
            self.chunk_counts[parent_level] = parse_chunk_count(payload)
        elif topic == topics.format_online_topic(parent_level):
            (self.online.add if payload == b"true" else self.online.discard)(parent_level)
        elif topic == topics.format_status_topic(parent_level) and payload:
            try:
                self.reports[parent_level] = msgspec.json.decode(
                    payload[:MAX_MESSAGE_BYTES], type=StatusReport
                )
            except msgspec.DecodeError, UnicodeError, RecursionError:
                self.unreadable.add(parent_level)


def fetch_snapshots(
    client: BlockingMqttClient, config: Config, release_kind: str | None
) -> list[FleetSnapshot]:
    """Return a snapshot of each site that the prefix covers, with its releases unless `release_kind` is None.

    `client` stays subscribed to the devices' topics, so later messages can be passed to `apply_message`.
    """
    sites = _discover_sites(client, config.prefix) if config.has_wildcard else {config.prefix: config.prefix}
    kind = release_kind or Manifest.KIND
    snapshots = [FleetSnapshot(Topics(site, kind), config.has_wildcard) for site in sorted(sites)]
    for site_filter in set(sites.values()):
        topics, update_filters = Topics(site_filter, kind), list[str]()
        if release_kind:
            manifest_filters = map(topics.format_manifest_topic, (ALL_DEVICES, "+"))
            update_filters = [topics.keys_topic, *manifest_filters, topics.format_chunk_topic("+", 0)]
        for message in _iter_retained(client, [f"{site_filter}/devices/+/+", *update_filters]):
            for snapshot in snapshots:
                snapshot.apply_message(message)
        client.unsubscribe(*update_filters)
    return snapshots


def fetch_device_statuses(config: Config) -> list[FleetSnapshot]:
    """Connect to the broker, and return each site's snapshot without the update topics."""
    with BlockingMqttClient(config.broker) as client:
        return fetch_snapshots(client, config, release_kind=None)


def _discover_sites(client: BlockingMqttClient, wildcard_prefix: str) -> dict[str, str]:
    """Return the prefix of each site with a status, and the filter that matches all sites of its depth."""
    base_levels = wildcard_prefix.split("/")[:-1]
    filter_by_depth = {
        len(base_levels) + count: "/".join([*base_levels, *"+" * count])
        for count in range(0 if base_levels else 1, MAX_SITE_DEPTH + 1)
    }
    status_filters = [
        Topics(site_filter).format_status_topic("+") for site_filter in filter_by_depth.values()
    ]
    sites = {}
    for message in _iter_retained(client, status_filters):
        site_levels = message.topic.split("/")[:-3]
        with suppress(ValueError):  # no agent can run with an invalid prefix
            sites[Config(prefix="/".join(site_levels)).prefix] = filter_by_depth[len(site_levels)]
    client.unsubscribe(*status_filters)
    return sites


def _iter_retained(client: BlockingMqttClient, filters: Sequence[str]) -> Iterator[MQTTMessage]:
    """Subscribe to `filters`, and yield messages until the retained ones have ended."""
    client.subscribe(*filters)
    barrier_filter = filters[0].rsplit("/", 2)[0] + "/-/none"
    deadline, has_more = time.monotonic() + FETCH_TIMEOUT, True
    while has_more and time.monotonic() < deadline:
        # MQTT does not mark the end of the retained messages. A SUBACK arrives after everything that was
        # sent before it, so an unused subscription is a barrier, however slow the connection is.
        client.subscribe(barrier_filter)
        has_more = False
        for message in client.iter_messages(1, IDLE_TIMEOUT):
            yield message
            has_more |= message.retain
    client.unsubscribe(barrier_filter)
