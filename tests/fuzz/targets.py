"""Fuzz targets for our parsers.

Each factory returns (target, seeds). A target may raise only BadMessageError.
"""

import math

import msgspec

from hazecast_edge.config.site import Config
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.outlook import decode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.ingest.decoders.native import create_native_decoder
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from tests.fuzz.history_targets import HISTORY_TARGETS
from tests.fuzz.update_targets import UPDATE_TARGETS
from tests.support.payloads import load_payload_cases

OUTLOOK = b"""{"version": 1, "issued": "2026-03-14T06:00:00Z", "time": ["2026-03-14T07:00:00Z",
"2026-03-14T09:00:00+01:00"], "temperature": [4.5, null], "wind_speed": [2, 3e0]}"""
NATIVE = (
    b'{"time": "2026-03-14T08:05:00Z", "pm25": 14.2}',
    b'{"Timestamp": "Sat, 14 Mar 2026 12:00:00 GMT", "PM2.5": "14,2 ug/m3", "a": {"temp_f": [NaN]}}',
)


def check_readings(readings):
    for reading in readings:
        assert isinstance(reading.device, str)
        assert reading.time is None or isinstance(reading.time, int)
        assert reading.values
        assert reading.values.keys() <= QUANTITIES.keys()
        assert all(isinstance(value, float) and math.isfinite(value) for value in reading.values.values())


def make_native_target():
    decode = create_native_decoder(Config().known_quantities)
    return lambda data: check_readings(decode("site/readings/a", data)), NATIVE


def make_decoder_target(format_):
    """Return a target whose input is a byte that selects a decoder, a topic, a newline and a payload."""
    decoders, seeds = [], []
    for case in load_payload_cases().values():
        decoder = PayloadDecoder(msgspec.convert(case["source"], SourceConfig), QUANTITIES)
        if decoder.layout.format == format_:
            seeds.append(bytes([len(decoders)]) + f"{case['topic']}\n{case['payload']}".encode())
            decoders.append(decoder)

    def fuzz_input(data):
        topic, _, payload = data[1:].partition(b"\n")
        check_readings(decoders[sum(data[:1]) % len(decoders)](topic.decode(errors="replace"), payload))

    return fuzz_input, seeds


def make_outlook_target():
    def fuzz_input(data):
        decoded = decode_outlook(data, QUANTITIES)
        assert decoded.values.shape == (len(decoded.times), len(decoded.quantities))

    return fuzz_input, [OUTLOOK]


TARGETS = {
    "native": make_native_target,
    "json": lambda: make_decoder_target("json"),
    "value": lambda: make_decoder_target("value"),
    "senml": lambda: make_decoder_target("senml"),
    "lines": lambda: make_decoder_target("lines"),
    "outlook": make_outlook_target,
    **UPDATE_TARGETS,
    **HISTORY_TARGETS,
}
