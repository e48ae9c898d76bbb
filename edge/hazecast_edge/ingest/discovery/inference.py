"""Inference of the `[[sources]]` table that decodes a topic's messages."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import ANY_DEVICE, SourceConfig, as_tuple, load_presets
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.sensor_names import MAX_NAME_LENGTH
from hazecast_edge.ingest.decoders.identity import find_identities, get_identity_rank
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder

NO_POLLUTANT_KEY = "no key is recognised as a pollutant; map one with fields.pm25 or the like"

_MAX_CACHED_DECODERS = 20_000
_BARE_VALUE = re.compile(rb'\s*"?[-+\w.,]+[^={]{0,20}')
_PAYLOAD_ONLY_PRESETS = ("purpleair", "airrohr", "airgradient", "senml", "telegraf")  # match on any topic
_GENERIC_LEVELS = ("", "{field}", "tele", "sensor", "state")  # topic levels that identify no device
_MIN_MESSAGE_ID_LENGTH = 20  # a UUID or a hash

SourceSettings = tuple[tuple[str, str], ...]  # the (key, value) pairs of a [[sources]] table


class SourceInferrer:
    """Chooses a preset or a mapping for each topic. Topics of one source share a decoder."""

    def __init__(self, quantities: Collection[str]) -> None:
        self._quantities = quantities
        self.get_decoder = lru_cache(_MAX_CACHED_DECODERS)(self._create_decoder)
        # Decoders remember recent messages, so trials must not use those that callers get.
        self._get_trial_decoder = lru_cache(100)(self._create_decoder)

    def infer_decoder(self, topic: str, payloads: Sequence[bytes]) -> PayloadDecoder:
        """Return the decoder for the `payloads` of `topic`. Raise BadMessageError if there is none."""
        return self.get_decoder(self.infer_settings(topic, payloads))

    def infer_settings(self, topic: str, payloads: Sequence[bytes]) -> SourceSettings:
        """Return the first source that finds a pollutant in one of `payloads`, or raise BadMessageError."""
        first_error = None
        for payload in payloads:
            for settings, is_conclusive in self._generate_candidates(topic, payload, payloads):
                try:
                    if self._is_decodable(settings, topic, payload):
                        return settings
                    if is_conclusive:
                        break
                except BadMessageError as error:
                    if is_conclusive or settings[0][0] != "preset":
                        first_error = first_error or error
        raise first_error or BadMessageError(NO_POLLUTANT_KEY)

    def _generate_candidates(
        self, topic: str, payload: bytes, payloads: Sequence[bytes]
    ) -> Iterator[tuple[SourceSettings, bool]]:
        """Yield the sources that might decode `payload`, most specific first.

        The flag marks a preset that is known to apply, whose failure a generic mapping must not hide.
        """
        topic_setting, name_setting = ("topic", topic), ("name", _derive_name(topic))
        for name, preset in load_presets().items():
            preset_setting = ("preset", name)
            signature = as_tuple(preset.get("signature", ()))
            if signature and not any(f'"{key}'.encode() in payload for key in signature):
                continue
            if "topic" in preset and self.get_decoder((preset_setting,)).matches_topic(topic):
                yield (preset_setting,), not signature
            elif signature:
                yield (preset_setting, topic_setting), False
                yield (preset_setting, topic_setting, name_setting), False
        if _BARE_VALUE.fullmatch(payload[:100]):
            yield from ((settings, False) for settings in _generate_bare_candidates(topic))
            return
        for name in _PAYLOAD_ONLY_PRESETS:
            yield (("preset", name), topic_setting), False
        if topic.endswith("/SENSOR"):
            yield (("preset", "tasmota"), topic_setting, name_setting), False
        # Scanning every payload is costly, so do it only for one that has a pollutant.
        if any(self._iter_identities([payload])) and (path := self._find_device_path(payloads)):
            yield (topic_setting, ("device_from", path)), False
        yield (topic_setting, name_setting), False
        for name in ("airrohr", "senml", "telegraf"):
            yield (("preset", name), topic_setting, name_setting), False

    def _is_decodable(self, settings: SourceSettings, topic: str, payload: bytes) -> bool:
        """Return whether `payload` yields a pollutant, or is a bare value that may accompany one."""
        try:
            decoder = self._get_trial_decoder(settings)
        except ValueError:  # for example, a topic that contains braces
            return False
        if decoder.layout.format == "value":
            return decoder.has_field(topic)
        return any(POLLUTANTS & reading.values.keys() for reading in decoder(topic, payload))

    def _iter_identities(self, payloads: Sequence[bytes]) -> Iterator[dict[str, str]]:
        """Yield the possible device names of each record that has a pollutant."""
        decoder = self._get_trial_decoder((("topic", "{device}"),))
        for payload in payloads:
            with suppress(BadMessageError):
                for record, path in decoder.iter_pollutant_records(payload):
                    yield find_identities(record, path)

    def _find_device_path(self, payloads: Sequence[bytes]) -> str | None:
        """Return the path that distinguishes the devices of `payloads`, or else one that names a device."""
        values_by_path = defaultdict[str, list[str]](list)
        for identities in self._iter_identities(payloads):
            for path, value in identities.items():
                values_by_path[path].append(value)
        candidates = [
            (len(set(values)) == 1, rank, path)
            for path, values in values_by_path.items()
            if (rank := get_identity_rank(path)) == 0 or not _is_constant_or_message_id(values)
        ]
        return min(candidates)[2] if candidates else None

    def _create_decoder(self, settings: SourceSettings) -> PayloadDecoder:
        keys: dict[str, Any] = dict(settings)
        return PayloadDecoder(SourceConfig(devices=ANY_DEVICE, **keys), self._quantities)


def _generate_bare_candidates(topic: str) -> Iterator[SourceSettings]:
    levels = topic.split("/")
    if indices := [index for index, level in enumerate(levels) if index and parse_label(level)]:
        levels[indices[-1]] = "{field}"
        template = "/".join(levels)
        yield ("topic", template), ("format", "value"), ("name", _derive_name(template))


def _is_constant_or_message_id(values: list[str]) -> bool:
    distinct_count = len(set(values))
    if distinct_count == 1 or len(values) >= 2 * distinct_count:
        return distinct_count == 1
    if not all(value.isascii() and value.isdigit() for value in values):
        return distinct_count == len(values) and min(map(len, values)) >= _MIN_MESSAGE_ID_LENGTH
    steps = [int(later) - int(earlier) for earlier, later in pairwise(values)]
    return steps == [1] or (len(steps) > 1 and sum(step > 0 for step in steps) > 0.9 * len(steps))


def _derive_name(topic: str) -> str:
    """Join every level of `topic` that could distinguish two devices."""
    levels = [level for level in topic.split("/") if level.lower() not in _GENERIC_LEVELS]
    return "-".join(levels or ["sensor"])[-MAX_NAME_LENGTH:]
