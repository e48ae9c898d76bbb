"""Collection of the messages on a broker, and of a sample of each device that sent them."""

import re
from functools import cached_property
from typing import NamedTuple

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.sensor_names import get_name_error
from hazecast_edge.ingest.decoders.native import create_native_decoder
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.discovery.device_sample import DeviceSample
from hazecast_edge.ingest.discovery.inference import NO_POLLUTANT_KEY, SourceInferrer, SourceSettings
from hazecast_edge.net.topics import Topics

MAX_SAMPLES = 20_000  # of topics, and of devices
MAX_TOPIC_LENGTH = 500

_MAX_BYTES_PER_TOPIC = 200_000  # one more message may exceed it
_MAX_BYTES = 50_000_000
_MESSAGE_OVERHEAD = 100  # bytes
# An agent's output, Home Assistant discovery, commands, and Tasmota's replies, which repeat its readings.
IGNORED_TOPICS = re.compile(
    r"/(?:forecasts|answers|health|updates|bridge)/|/(?:outlook|alerts|config|set|get)$|^(?:stat|cmnd)/"
)
# Smart Citizen's payloads have numeric keys without quotes, so they name no pollutant.
_POLLUTANT_MENTION = re.compile(rb"(?i)pm[ _]?2[ _.p]?5|_P2|\b(?:no2|so2|o3|ozone)\b|\{t:\d")


class _ScanResult(NamedTuple):
    samples: dict[tuple[SourceSettings, str], DeviceSample]  # by source and device
    errors: dict[str, str]  # by topic


class SourceScanner:
    """Buffers messages by topic, because only several messages show whether devices share a topic."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.message_count = 0
        self.native_samples: dict[str, DeviceSample] = {}
        self._payloads: dict[str, list[bytes]] = {}  # by topic
        self._byte_counts: dict[str, int] = {}  # by topic
        self._total_byte_count = 0
        self._qos0_topics: set[str] = set()
        self._native_errors: dict[str, str] = {}
        self._topics = Topics(config.prefix)
        self._decode_native = create_native_decoder(config.known_quantities)

    @property
    def samples_by_source(self) -> dict[SourceSettings, list[DeviceSample]]:
        """The samples of the devices that measure a pollutant."""
        items = [item for item in sorted(self._result.samples.items()) if item[1].main_pollutant]
        preset_devices = {device for (settings, device), _ in items if settings[0][0] == "preset"}
        sources: dict[SourceSettings, list[DeviceSample]] = {}
        for (settings, _), sample in items:
            # rtl_433 and WeeWX repeat each value of their JSON on a topic of its own.
            is_repeat = ("format", "value") in settings and preset_devices & {*settings[0][1].split("/")}
            if not is_repeat:
                sources.setdefault(settings, []).append(sample)
        return sources

    @property
    def unrecognized_topics(self) -> dict[str, str]:
        """The error of each undecodable topic that mentions a pollutant, except a known device's index."""
        devices = {sample.device for samples in self.samples_by_source.values() for sample in samples}
        return self._native_errors | {
            topic: error_message
            for topic, error_message in self._result.errors.items()
            if (error_message != NO_POLLUTANT_KEY or devices.isdisjoint(topic.split("/")))
            and any(_POLLUTANT_MENTION.search(topic.encode() + data[:5000]) for data in self._payloads[topic])
        }

    def add_message(self, topic: str, payload: bytes, qos: int = 1) -> None:
        self.message_count += 1
        is_full = len(self._payloads) + len(self.native_samples) + len(self._native_errors) >= MAX_SAMPLES
        if is_full or len(topic) > MAX_TOPIC_LENGTH or not topic.isprintable():
            return
        if self._topics.is_readings_topic(topic):
            self._add_native_message(topic, payload)
        elif payload and not IGNORED_TOPICS.search(topic):
            self._buffer_payload(topic, payload)
            if not qos and topic in self._payloads:
                self._qos0_topics.add(topic)

    def _add_native_message(self, topic: str, payload: bytes) -> None:
        try:
            for reading in self._decode_native(topic, payload):
                sample = self.native_samples.setdefault(reading.device, DeviceSample(reading.device))
                sample.add_reading(reading)
        except BadMessageError as error:
            self._native_errors[topic] = str(error)

    def _buffer_payload(self, topic: str, payload: bytes) -> None:
        byte_count, size = self._byte_counts.get(topic, 0), len(payload) + _MESSAGE_OVERHEAD
        if byte_count < _MAX_BYTES_PER_TOPIC and self._total_byte_count + size <= _MAX_BYTES:
            self._payloads.setdefault(topic, []).append(payload)
            self._byte_counts[topic] = byte_count + size
            self._total_byte_count += size
            self.__dict__.pop("_result", None)

    @cached_property
    def _result(self) -> _ScanResult:
        result, inferrer = _ScanResult({}, {}), SourceInferrer(self.config.known_quantities)
        for topic, payloads in self._payloads.items():
            try:
                settings = inferrer.infer_settings(topic, payloads)
            except BadMessageError as error:
                result.errors[topic] = str(error)
                continue
            for payload in payloads:
                try:
                    self._add_samples(result, settings, inferrer.get_decoder(settings), topic, payload)
                except BadMessageError as error:
                    result.errors[topic] = str(error)
        return result

    def _add_samples(
        self,
        result: _ScanResult,
        settings: SourceSettings,
        decoder: PayloadDecoder,
        topic: str,
        payload: bytes,
    ) -> None:
        for decoded in decoder.decode_records(topic, payload):
            device = decoded.reading.device
            if name_error := get_name_error(device):
                raise BadMessageError(name_error)
            if (settings, device) in result.samples or len(result.samples) < MAX_SAMPLES:
                sample = result.samples.setdefault((settings, device), DeviceSample(device))
                sample.add_record(decoded, decoder.layout, qos=int(topic not in self._qos0_topics))
