"""MQTT topics: the format of each of a site's topics, and filters built from source templates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hazecast_edge.data.sensor_names import to_topic_level

ALL_DEVICES = "*"  # the audience of a release that is not staged
MAX_DEVICE_FILTERS = 100  # above this one wildcard is cheaper: each new topic is matched against every filter

# First levels below the prefix that never carry readings.
_RESERVED_LEVELS = ("forecasts", "health", "alerts", "answers", "devices", "outlook", "updates")
# The levels below `updates/` of staged manifests and of chunks, by the kind of release.
_RELEASE_LEVELS = {"release": ("staged", "models"), "config": ("staged-config", "configs")}


@dataclass(frozen=True)
class Topics:
    """The topics under one site's `prefix`. Sensor names are escaped; a `device_name` may be a wildcard."""

    prefix: str
    release_kind: str = "release"  # the manifest's `KIND`, which selects the manifest and chunk topics

    @property
    def readings_filter(self) -> str:
        return f"{self.prefix}/readings/+"

    @property
    def forecasts_filter(self) -> str:
        return f"{self.prefix}/forecasts/+"

    @property
    def outlook_topic(self) -> str:
        return f"{self.prefix}/outlook"

    @property
    def alerts_topic(self) -> str:
        return f"{self.prefix}/alerts"

    @property
    def keys_topic(self) -> str:
        return f"{self.prefix}/updates/keys"

    @property
    def presence_topic(self) -> str:
        return f"{self.prefix}/devices/presence"

    def format_readings_topic(self, sensor_name: str) -> str:
        return f"{self.prefix}/readings/{to_topic_level(sensor_name)}"

    def format_forecasts_topic(self, sensor_name: str) -> str:
        return f"{self.prefix}/forecasts/{to_topic_level(sensor_name)}"

    def format_answers_topic(self, sensor_name: str) -> str:
        return f"{self.prefix}/answers/{to_topic_level(sensor_name)}"

    def format_health_topic(self, sensor_name: str) -> str:
        return f"{self.prefix}/health/{to_topic_level(sensor_name)}"

    def format_status_topic(self, device_name: str) -> str:
        return f"{self.prefix}/devices/{device_name}/status"

    def format_online_topic(self, device_name: str) -> str:
        return f"{self.prefix}/devices/{device_name}/online"

    def format_manifest_topic(self, audience: str) -> str:
        """Return the manifest topic for `audience`, a device's name or `ALL_DEVICES`.

        A staged release has one topic per device, so it does not replace the others' retained manifest.
        """
        staged_level = _RELEASE_LEVELS[self.release_kind][0]
        subtopic = self.release_kind if audience == ALL_DEVICES else f"{staged_level}/{audience}"
        return f"{self.prefix}/updates/{subtopic}"

    def format_chunk_topic(self, sha256: str, chunk_index: int) -> str:
        return f"{self.prefix}/updates/{_RELEASE_LEVELS[self.release_kind][1]}/{sha256}/{chunk_index}"

    def is_readings_topic(self, topic: str) -> bool:
        return topic.rpartition("/")[0] == f"{self.prefix}/readings"

    def is_reserved(self, topic: str) -> bool:
        """Return whether `topic` is one of the site's own non-reading topics, which a wildcard may match."""
        subtopic = topic.removeprefix(f"{self.prefix}/")
        return subtopic != topic and subtopic.partition("/")[0] in _RESERVED_LEVELS


def build_topic_filters(template: str, devices: Sequence[str]) -> list[str]:
    """Return the subscription filters for a `template` with `{device}` and `{field}` placeholders.

    Each of `devices` gets its own filter where possible, so that the broker sends no other device's messages.
    """
    names = [name for name in devices if not re.search(r"[+#{}\0]", name)]
    if not 0 < len(names) == len(devices) <= MAX_DEVICE_FILTERS:
        names = ["{device}", *(name for name in names if "/" in name)]
    topics = [template.replace("{device}", name) for name in names]
    return list(dict.fromkeys(re.sub(r"(?<![^/])[^/{]*\{[^/]*", "+", topic) for topic in topics))


def remove_redundant_filters(filters: Sequence[str]) -> list[str]:
    """Return the `filters` that no other covers. An MQTT 5 broker sends a message once per matching one."""
    wildcard_patterns = {text: compile_topic_pattern(text, ()) for text in filters if re.search("[+#]", text)}

    def is_covered(narrow: str) -> bool:
        return any(
            wide != narrow
            and pattern.fullmatch(narrow)
            and (not narrow.endswith("#") or (wide.endswith("#") and wide.count("/") <= narrow.count("/")))
            and (not narrow.startswith("$") or wide.startswith("$"))  # no wildcard matches a leading $
            for wide, pattern in wildcard_patterns.items()
        )

    return [topic_filter for topic_filter in dict.fromkeys(filters) if not is_covered(topic_filter)]


def compile_topic_pattern(template: str, devices: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern for the topics that match `template`, with the groups `device` and `field`.

    A name in `devices` may span several topic levels, as Zigbee2MQTT's names do.
    """
    device_pattern = "|".join([*(re.escape(name) for name in devices if "/" in name), "[^/]+"])
    token_patterns = {
        "{device}": f"(?P<device>{device_pattern})",
        "{field}": "(?P<field>[^/]+)",
        "+": "[^/]*",
        "/#": "(?:/.*)?",
        "#": ".*",
    }
    tokens = re.split(r"(\{device\}|\{field\}|\+|/?#)", template)
    return re.compile("".join(token_patterns.get(token) or re.escape(token) for token in tokens), re.DOTALL)
