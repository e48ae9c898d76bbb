"""Decodes messages as the agent would, and reports the outcome for `hazecast-edge check`."""

import time
from collections.abc import Iterator
from typing import Literal

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.readings import Decoder
from hazecast_edge.data.sensor_names import get_name_error, sanitize_text
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.discovery.device_sample import DeviceSample
from hazecast_edge.quality.locations import get_calibration_name, resolve_location

# (status, message) pairs. An empty status continues the previous line.
CheckResults = Iterator[tuple[Literal["ok", "note", "FAIL", ""], str]]

_MAX_ENTRIES = 1000  # of devices, and of errors


class DecodeReport:
    """The readings and decoding errors from one broker or poller."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.samples: dict[str, DeviceSample] = {}  # by device name
        self.errors: dict[str, str] = {}  # by topic
        self._message_count = 0

    def add_message(self, topic: str, payload: bytes, decoder: Decoder, qos: int = 1) -> None:
        """Decode `payload`, and record its readings or its error."""
        self._message_count += 1
        try:
            if isinstance(decoder, PayloadDecoder):
                for record in decoder.decode_records(topic, payload):
                    self._get_sample(record.reading.device).add_record(record, decoder.layout, qos)
            else:
                for reading in decoder(topic, payload):
                    self._get_sample(reading.device).add_reading(reading)
        except BadMessageError as error:
            if len(self.errors) < _MAX_ENTRIES:
                self.errors[topic] = str(error)

    def iter_results(self) -> CheckResults:
        """Yield each device's values and problems, then the decoding errors."""
        for device, sample in sorted(self.samples.items()):
            yield from self._check_device(device, sample)
        if self._message_count and not (self.samples or self.errors):
            yield "note", f"{self._message_count} messages contained no known key. Name one with fields.pm25."
        for topic, error_message in sorted(self.errors.items()):
            yield "FAIL", sanitize_text(f"{topic}: {error_message}")

    def _check_device(self, device: str, sample: DeviceSample) -> CheckResults:
        quantities = self._config.known_quantities
        location = resolve_location(device, int(time.time()), self._config)
        yield "ok", device if location == device else f"{device}, at {location}"
        for line in sample.format_values(quantities):
            yield "", f"  {line}"
        for warning in sample.list_warnings(quantities):
            yield "FAIL", f"{device}: {sanitize_text(warning)}"
        for note in sample.list_notes():
            yield "note", f"{device}: {note}"
        if sample.values.keys().isdisjoint(("pm25", "pm25_b")):
            yield "note", f"{device} sent no PM2.5. If it measures PM2.5, name the key with fields.pm25."
        configured, expected = get_calibration_name(location, self._config), sample.calibration
        if expected and configured.startswith("epa") and configured != expected:
            yield "FAIL", f'{location}: its PM2.5 needs calibration = "{expected}", not "{configured}".'

    def _get_sample(self, device: str) -> DeviceSample:
        if error_message := get_name_error(device):
            raise BadMessageError(error_message)
        if len(self.samples) >= _MAX_ENTRIES:
            return self.samples.get(device) or DeviceSample(device)
        return self.samples.setdefault(device, DeviceSample(device))
