import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.outlook import MAX_BYTES, Outlook, decode_outlook, encode_outlook
from hazecast_edge.data.quantities import QUANTITIES

VALID_MESSAGE = {
    "issued": "2026-03-14T06:00:00Z",
    "time": ["2026-03-14T08:00:00+01:00", "2026-03-14T08:00:00Z"],
    "rain": [0, 1.5],
}
JSON_VALUES = st.recursive(st.none() | st.floats(allow_nan=False) | st.integers() | st.text(), st.lists)


def decode_modified(**changes):
    return decode_outlook(json.dumps(VALID_MESSAGE | changes).encode(), QUANTITIES)


@given(st.lists(st.floats(0, 100, width=32) | st.just(np.nan), max_size=30))
def test_outlook_round_trips_exactly(values):
    column = np.array([1, *values], np.float32)[:, None]
    original = Outlook(1_800_000_000, 1_800_000_000 + 3600 * np.arange(len(column)), ("humidity",), column)
    decoded = decode_outlook(encode_outlook(original), QUANTITIES)
    assert (decoded.issued, decoded.quantities) == (original.issued, original.quantities)
    np.testing.assert_array_equal(decoded.times, original.times)
    np.testing.assert_array_equal(decoded.values, original.values)


def test_out_of_range_value_becomes_nan_and_unknown_key_is_ignored():
    outlook = decode_modified(rain=[-999, 2], source="mine")
    np.testing.assert_array_equal(outlook.values, [[np.nan], [2]])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"issued": "2026-03-14T06:00:00"}, "timezone"),
        ({"time": VALID_MESSAGE["time"][::-1]}, "strictly increasing"),
        ({"rain": [1]}, "2 times but 1 values"),
        ({"pressure": [101_300, 101_200]}, "give it in hPa"),
        ({"rain": [None, None]}, "no value"),
        ({"issued": "2020-01-01T00:00:00Z"}, "60 days"),
        ({"issued": "2030-01-01T00:00:00Z"}, "1,200 days"),
        ({"version": 2}, "version 1"),
        ({"note": " " * MAX_BYTES}, "larger than"),
    ],
)
def test_invalid_outlook_is_rejected_with_its_reason(changes, reason):
    with pytest.raises(BadMessageError, match=reason):
        decode_modified(**changes)


@given(st.sampled_from([*VALID_MESSAGE, "version"]), JSON_VALUES)
def test_arbitrary_json_decodes_or_raises_bad_message(key, value):
    with suppress(BadMessageError):
        outlook = decode_modified(**{key: value})
        assert outlook.values.shape == (len(outlook.times), len(outlook.quantities))
