"""Assignment of a record's paths to the slots of a reading, and conversion of their values."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import PayloadLayout
from hazecast_edge.data.aliases import is_pm1_without_point
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.units import COMPASS_DEGREES, get_conversion, is_count_unit
from hazecast_edge.ingest.decoders.path_cache import PathCache
from hazecast_edge.ingest.decoders.path_roles import ROOM_QUANTITIES, UNIT_SLOT_PREFIX, Role, RoleResolver
from hazecast_edge.ingest.decoders.records import Record, ValueWithUnit
from hazecast_edge.ingest.decoders.scalars import MAX_MAGNITUDE, format_value, parse_measurement

Slots = dict[str, tuple[Role, str]]  # the role and path that fill each slot

_MAX_UNIT_LENGTH = 100  # `get_conversion` reads no more
_get_cached_conversion = lru_cache(256)(get_conversion)


class _Ranking(NamedTuple):
    slots: Slots
    pm25_ties: list[str]  # the inferred paths with the same rank as the one in the slot


class _SlotPlan(NamedTuple):
    """What one set of paths determines."""

    candidates: list[tuple[Role, str]]
    conditional: list[tuple[Role, str]]  # the candidates that a value can disqualify
    ranking: _Ranking  # of all candidates


class SlotAssigner:
    def __init__(self, resolver: RoleResolver) -> None:
        self._resolver, self._plans = resolver, PathCache(self._build_plan)

    def assign_slots(self, record: Record) -> Slots:
        """Return the best-ranked path for each slot. Raise BadMessageError if two inferred PM2.5 conflict."""
        candidates, conditional, (slots, ties) = self._plans[tuple(record)]
        if conditional and not all(_is_eligible(record, *candidate) for candidate in conditional):
            slots, ties = _rank_candidates(item for item in candidates if _is_eligible(record, *item))
        for path in reversed(ties):
            if record[path] != record[slots["pm25"][1]]:
                raise BadMessageError(
                    f"both {format_value(slots['pm25'][1])} and {format_value(path)} look like PM2.5; choose "
                    "one with fields.pm25 in a [[sources]] table, or give each its own time or device id"
                )
        slots = slots.copy()
        if _is_copy_of_channel_b(record, slots):
            del slots["pm25"]
        return slots

    def _build_plan(self, paths: tuple[str, ...]) -> _SlotPlan:
        roles, names = [(role, path) for path in paths for role in self._resolver.get_roles(path)], set(paths)
        is_indoor = any(role.slot in POLLUTANTS and role.placement == "indoor" for role, _ in roles)
        other_placement = "outdoor" if is_indoor else "indoor"
        candidates = []
        for role, path in roles:
            if role.inferred and role.slot == "pm10" and is_pm1_without_point(path, names):
                role = role._replace(slot="pm1")
            if not (role.inferred and role.slot in ROOM_QUANTITIES and role.placement == other_placement):
                candidates.append((role, path))
        conditional = [
            (role, path)
            for role, path in candidates
            if role.slot[0] == "@" or not names.isdisjoint(role.unit_paths)
        ]
        return _SlotPlan(candidates, conditional, _rank_candidates(candidates))


def _rank_candidates(candidates: Iterable[tuple[Role, str]]) -> _Ranking:
    slots, ties = ranking = _Ranking({}, [])
    for role, path in candidates:
        current = slots.get(role.slot)
        if current is None or role.rank < current[0].rank:
            slots[role.slot] = role, path
            if role.slot == "pm25":
                ties.clear()
        elif role.slot == "pm25" and role.inferred and role.rank == current[0].rank:
            ties.append(path)
    return ranking


def _is_eligible(record: Record, role: Role, path: str) -> bool:
    """Return False for a null in an @ slot, and for an inferred particle mass with the unit of a count."""
    if role.slot[0] == "@":
        return record[path] is not None
    units = (str(record[unit_path]) for unit_path in role.unit_paths if unit_path in record)
    return not (role.inferred and role.slot.startswith("pm") and any(map(is_count_unit, units)))


def _is_copy_of_channel_b(record: Record, slots: Slots) -> bool:
    """Detect a fallback for channel A that repeats B, as AirGradient's mean does when module 1 is dead."""
    if "pm25" not in slots or "pm25_b" not in slots:
        return False
    (role_a, path_a), (role_b, path_b) = slots["pm25"], slots["pm25_b"]
    return not role_a.inferred and role_a.rank > role_b.rank and record[path_a] == record[path_b]


def find_main_path(slots: Slots) -> str:
    """Return the path of PM2.5, or else of another pollutant or quantity, or else an empty string."""
    if "pm25" in slots:
        return slots["pm25"][1]
    quantities = [slot for slot in slots if slot[0] != "@"]
    main = min(quantities, key=lambda slot: slot not in POLLUTANTS, default=None)
    return slots[main][1] if main else ""


def parse_values(
    record: Record, slots: Slots, layout: PayloadLayout
) -> tuple[dict[str, float], set[str], list[str]]:
    """Return the values in canonical units, the quantities that had no unit, and the errors.

    An invalid PM2.5 rejects the message; another invalid value is dropped.
    """
    values, unitless, errors = {}, set(), []
    for quantity, (role, path) in slots.items():
        if quantity[0] == "@" or (layout.fault_key and _is_marked_faulty(record, path, layout.fault_key)):
            continue
        try:
            if not (measurement := _parse_value(quantity, record[path])):
                continue
            number, unit = measurement
            if not (unit := unit or _find_unit(record, slots, role, layout)):
                unitless.add(quantity)
            scale, offset = _get_cached_conversion(quantity, unit and unit[:_MAX_UNIT_LENGTH])
            values[quantity] = number * scale + offset
        except ValueError as error:
            errors.append(f"{format_value(path)}: {error}")
            if quantity == "pm25":
                raise BadMessageError(errors[-1]) from None
    if errors and not values:
        raise BadMessageError(errors[0])
    return values, unitless, errors


def _is_marked_faulty(record: Record, path: str, fault_key: str) -> bool:
    return record.get(path[: path.rfind("/") + 1] + fault_key) not in (None, 0, "0", "")


def _parse_value(quantity: str, value: object) -> tuple[float, str | None] | None:
    """Return the number in `value` and the unit that it carries, or None for a missing value."""
    if (type(value) is float or type(value) is int) and -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
        return float(value), None
    value, unit = value if isinstance(value, ValueWithUnit) else (value, None)
    if quantity == "wind_direction" and isinstance(value, str):
        value = COMPASS_DEGREES.get(value.strip().upper(), value)
    measurement = parse_measurement(value)
    return measurement and (measurement[0], unit or measurement[1])


def _find_unit(record: Record, slots: Slots, role: Role, layout: PayloadLayout) -> str | None:
    """Return the unit from the message, the source or the path, in that order."""
    if layout.units_from:
        unit_slot = slots.get(UNIT_SLOT_PREFIX + role.slot) or slots.get(UNIT_SLOT_PREFIX + "*")
        if unit_slot and (unit := str(record[unit_slot[1]])):
            return unit
    for path in role.unit_paths:
        if record.get(path) and _is_compatible_unit(role.slot, record[path]):
            return str(record[path])
    return layout.units.get(role.slot) or role.unit


def _is_compatible_unit(quantity: str, unit: object) -> bool:
    """Check a message's single `unit` key, which may belong to another of its quantities."""
    try:
        get_conversion(quantity, str(unit))
    except ValueError:
        return False
    return True
