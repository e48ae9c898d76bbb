"""A weather outlook, and its JSON message: `issued`, a `time` list, and one list per quantity.

The same format is used on `<prefix>/outlook`, at a configured URL and in the state database.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.quantities import Quantity
from hazecast_edge.data.times import DAY, MIN_VALID_TIME

VERSION = 1
MAX_BYTES = 1_000_000
MAX_TIME_COUNT = 2500  # enough for 92 past days and a week's forecast at hourly steps
MAX_HORIZON = 60 * DAY  # from `issued` to the last time
MAX_LOOKBACK = 1200 * DAY  # from the first time to `issued`; exceeds what the starter learns from

_AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


@dataclass(frozen=True)
class Outlook:
    """One issue of a weather forecast. Rows before `issued` are past weather, and never act as a forecast."""

    issued: int  # when it became available, in epoch seconds; no earlier forecast origin may use it
    times: Ints  # increasing epoch seconds, not necessarily on the site's hour grid
    quantities: tuple[str, ...]  # pollutants are a regional model's forecast
    values: Floats  # [time, quantity]

    @property
    def is_forecast(self) -> bool:
        """Whether any row lies after `issued`. Otherwise the outlook holds only past weather."""
        return bool(len(self.times) and self.times[-1] > self.issued)


def to_shortest_decimals(values: Floats) -> Floats:
    """Return float64 values that print as briefly as their float32 form: 14.2, not 14.199999809."""
    return values.astype(np.float32).astype(str).astype(float)


def encode_outlook(outlook: Outlook) -> bytes:
    """Return the JSON message for `outlook`, with null for NaN."""
    columns = to_shortest_decimals(outlook.values).T
    return msgspec.json.encode(
        {
            "version": VERSION,
            "issued": datetime.fromtimestamp(outlook.issued, UTC),
            "time": [datetime.fromtimestamp(time, UTC) for time in outlook.times.tolist()],
            **dict(zip(outlook.quantities, columns.tolist(), strict=True)),
        }
    )


def decode_outlook(payload: bytes, quantities: Mapping[str, Quantity]) -> Outlook:
    """Return the outlook in a JSON `payload`, ignoring keys outside `quantities`. Raise BadMessageError."""
    fields = decode_json(payload, dict[str, Any])
    if fields.get("version", VERSION) != VERSION:
        raise BadMessageError(f"the outlook's `version` is unsupported; only version {VERSION} can be read")
    return build_outlook(
        _parse_field(fields, "issued", _AwareDatetime).timestamp(),
        [time.timestamp() for time in _parse_field(fields, "time", list[_AwareDatetime])],
        {name: _parse_field(fields, name, list[float | None]) for name in fields if name in quantities},
        quantities,
    )


def decode_json[T](payload: bytes, schema: type[T]) -> T:
    """Return `payload` decoded as `schema`. Raise BadMessageError if it is invalid or over `MAX_BYTES`."""
    if len(payload) > MAX_BYTES:
        raise BadMessageError(f"the outlook is larger than {MAX_BYTES // 10**6} MB")
    try:
        return msgspec.json.decode(payload, type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadMessageError(f"the outlook is not the expected JSON: {str(error)[:200]}") from None


def build_outlook(
    issued: float,
    times: list[float],
    columns: Mapping[str, list[float | None]],
    quantities: Mapping[str, Quantity],
) -> Outlook:
    """Return a validated outlook, with out-of-range values set to NaN. Raise BadMessageError."""
    if not 0 < len(times) <= MAX_TIME_COUNT:
        raise BadMessageError(f"the outlook has {len(times)} times; it needs 1 to {MAX_TIME_COUNT}")
    seconds = np.array(times).astype(np.int64)
    if issued < MIN_VALID_TIME or seconds.max() > issued + MAX_HORIZON:
        raise BadMessageError(
            f"the outlook's `issued` is before 2000, or over {MAX_HORIZON // DAY} days before its last time"
        )
    if seconds.min() < issued - MAX_LOOKBACK:
        raise BadMessageError(f"the outlook has a time over {MAX_LOOKBACK // DAY:,} days before its `issued`")
    if (np.diff(seconds) <= 0).any():
        raise BadMessageError("the outlook's times must be strictly increasing")
    values = [_validate_column(name, cells, len(times), quantities[name]) for name, cells in columns.items()]
    if all(np.isnan(column).all() for column in values):
        raise BadMessageError(f"the outlook has no value for any of {', '.join(quantities)}")
    return Outlook(int(np.ceil(issued)), seconds, tuple(columns), np.stack(values, axis=1))


def _parse_field(fields: dict[str, Any], name: str, schema: Any) -> Any:
    if name not in fields:
        raise BadMessageError(f"the outlook has no `{name}`")
    try:
        return msgspec.convert(fields[name], schema)
    except msgspec.ValidationError as error:
        raise BadMessageError(f"the outlook's `{name}` is invalid: {error}") from None


def _validate_column(name: str, column: list[float | None], time_count: int, quantity: Quantity) -> Floats:
    if len(column) != time_count:
        raise BadMessageError(f"the outlook has {time_count} times but {len(column)} values of {name}")
    values = np.array(column, float)
    in_range = (values >= quantity.low) & (values <= quantity.high)
    if not in_range.any() and not np.isnan(values).all():
        raise BadMessageError(
            f"no value of the outlook's {name} is between {quantity.low:g} and {quantity.high:g}; "
            f"give it in {quantity.unit}"
        )
    return np.where(in_range, values, np.nan).astype(np.float32)
