import msgspec
import pytest

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import SourceConfig, load_presets
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from tests.support.payloads import load_payload_cases

CASES = load_payload_cases()


def decode_case(case):
    return PayloadDecoder(msgspec.convert(case["source"], SourceConfig), QUANTITIES)(
        case["topic"], case["payload"].encode()
    )


@pytest.mark.parametrize("name", [name for name in CASES if "readings" in CASES[name]])
def test_valid_payload_decodes_to_its_readings(name):
    readings = decode_case(CASES[name])
    assert len(readings) == len(CASES[name]["readings"])
    for reading, expected in zip(readings, map(dict, CASES[name]["readings"]), strict=True):
        time = expected.pop("time", None)
        assert reading.device == expected.pop("device")
        assert reading.time == (time and time.timestamp() * MICROSECONDS_PER_SECOND)
        assert reading.age == expected.pop("age", 0) * MICROSECONDS_PER_SECOND
        assert reading.values == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if "readings" not in CASES[name]])
def test_invalid_payload_is_rejected_with_its_cause(name):
    with pytest.raises(BadMessageError, match=CASES[name]["refused"]):
        decode_case(CASES[name])


def test_every_preset_has_a_case():
    assert {case["source"].get("preset") for case in CASES.values()} >= load_presets().keys()
