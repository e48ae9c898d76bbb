"""A sensor reading, and the callback types through which readings reach the agent."""

from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec


class Reading(msgspec.Struct):
    """One device's values at one time, in canonical quantity names and units. Ranges are not yet checked."""

    device: str
    time: int | None  # epoch microseconds; None unless the message had an epoch time or one with a zone
    values: dict[str, float]
    age: int = 0  # microseconds before arrival, for a message with a relative time


# Maps (topic, payload) to readings: none for an unrelated message. Raises BadMessageError for an invalid one.
Decoder = Callable[[str, bytes], Sequence[Reading]]


class DeliveryCallback(Protocol):
    """Passes a message from a worker thread to the agent."""

    def __call__(self, source: str, payload: bytes, decode: Decoder, durable: bool = False) -> bool:
        """Queue `payload`, with `source` as its topic. If `durable`, block and return whether it is saved.

        A `durable` call raises BadMessageError if a reading is rejected.
        """
