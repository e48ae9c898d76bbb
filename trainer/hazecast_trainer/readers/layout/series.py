"""Choose the columns, or the rows of a long table, that provide each quantity of each sensor.

An owner is the sensor that a header or parameter names, such as "north" in "north PM2.5".
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from hazecast_edge.data.aliases import Basis, Label, get_placement, parse_label
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.ingest.backfill.delimited_text import normalize_text
from hazecast_trainer.readers.header_patterns import VALIDATION_STAGE, normalize_header
from hazecast_trainer.readers.sources.sheets import Sheet

_ENCLOSED = re.compile(r"(?i)(internal|room)\b")
_IN_BEFORE_UNIT = re.compile(r"(?i)[ _]in[ _][^(\[]")  # as in "Temperature in °C"
_PM25_CHANNELS = ("pm25", "pm25_b")


@dataclass(frozen=True)
class QuantitySeries:
    """The values of one quantity: a column of a wide table, or a subset of a long table's rows."""

    source: str  # the header or parameter
    quantity: str
    unit: str | None
    owners: tuple[str, ...]
    values: Floats
    rows: Ints | None = None  # None for all rows
    basis: Basis | None = None
    unit_reason: str = ""  # how `unit` was inferred

    @property
    def row_selector(self) -> Ints | slice:
        """An index that selects this series' rows from an array over all rows."""
        return slice(None) if self.rows is None else self.rows


def group_by_owner(labels: Mapping[str, Label], names_are_entities: bool) -> dict[str, list[str]]:
    """Return each owner's names from `labels`, best first. A sole owner may be "".

    Columns belong to one sensor unless several hold PM2.5, whereas entities always name their own device.
    """
    owners = list(dict.fromkeys(label.owner for label in labels.values() if label.quantity == "pm25"))
    if names_are_entities:
        owners = owners or list(dict.fromkeys(label.owner for label in labels.values()))
    elif len(owners) < 2 or "" in owners:  # next to pm25, pm25_lag is not a second sensor
        owner = owners[0] if len(owners) == 1 else ""
        names = [
            name
            for name, label in labels.items()
            if label.owner == owner or label.quantity not in _PM25_CHANNELS
        ]
        return {"": _rank_names(names, labels, owner)}
    has_one_pm25_owner = len(owners) == 1
    owners += _list_other_stations(labels, owners)
    groups: dict[str, list[str]] = {owner: [] for owner in owners}
    for name, label in labels.items():
        if label.owner in groups and (label.owner or label.quantity in _PM25_CHANNELS or has_one_pm25_owner):
            groups[label.owner].append(name)
        elif not label.owner:  # site-wide weather
            for names in groups.values():
                names.append(name)
        elif prefixes := [owner for owner in owners if owner and _has_word_prefix(label.owner, owner)]:
            groups[max(prefixes, key=len)].append(name)  # porch_bme280 belongs to porch
        elif not names_are_entities and get_placement(label.owner) == "outdoor":
            for owner in (owner for owner in owners if get_placement(owner) != "indoor"):
                groups[owner].append(name)
    return {owner: _rank_names(names, labels, owner) for owner, names in groups.items()}


def _list_other_stations(labels: Mapping[str, Label], pm25_owners: Sequence[str]) -> list[str]:
    """Return the owners that measure another pollutant but no PM2.5."""
    stations: list[str] = []
    for name, label in labels.items():
        is_known = any(_has_word_prefix(label.owner, owner) for owner in (*pm25_owners, *stations) if owner)
        # Words after the quantity, as in "NO2 (chemiluminescence)", rarely name a station.
        is_prefix = name.removeprefix("sensor.").startswith(label.owner) and not parse_label(label.owner)
        if label.quantity in POLLUTANTS and label.owner and is_prefix and not is_known:
            stations.append(label.owner)
    return stations


def _has_word_prefix(text: str, prefix: str) -> bool:
    return text.startswith(prefix) and not text[len(prefix) :][:1].isalnum()


def _rank_names(names: list[str], labels: Mapping[str, Label], owner: str) -> list[str]:
    """Return `names` best first. Only an indoor `owner` gets the indoor weather of a station's console."""

    def get_sort_key(name: str) -> tuple[bool, bool, bool, int]:
        label = labels[name]
        is_outdoor = label.quantity not in POLLUTANTS and get_placement(label.owner) == "outdoor"
        is_own = bool(owner) and label.owner == owner
        return not is_own, not is_outdoor, bool(label.owner), label.rank

    is_owner_indoor = get_placement(owner) == "indoor"
    return sorted(
        (
            name
            for name in names
            if is_owner_indoor or labels[name].owner == owner or not _is_indoor_weather(name, labels[name])
        ),
        key=get_sort_key,
    )


def _is_indoor_weather(name: str, label: Label) -> bool:
    if label.quantity not in ("temperature", "dew_point", "humidity") or (
        label.unit and _IN_BEFORE_UNIT.search(name)
    ):
        return False
    return get_placement(name) == get_placement(label.owner) == "indoor" or bool(_ENCLOSED.match(label.owner))


def choose_columns(sheet: Sheet, labels: Mapping[str, Label]) -> dict[str, list[str]]:
    """Return the best header for each quantity of each owner, mapped to the owners that use it."""
    owners_by_header: dict[str, list[str]] = {}
    labels = dict(sorted(labels.items(), key=lambda item: _is_code_column(sheet, item[0])))
    for owner, headers in group_by_owner(labels, names_are_entities=False).items():
        best: dict[str, str] = {}
        for header in sorted(headers, key=lambda header: not sheet.get_examples(header)):
            best.setdefault(labels[header].quantity, header)
        bases = {labels[best[channel]].basis for channel in _PM25_CHANNELS if channel in best}
        if len(bases - {None, "raw"}) > 1:  # screening would mistake CF=1 next to ATM for a faulty channel
            del best["pm25_b"]
        for header in best.values():
            owners_by_header.setdefault(header, []).append(owner)
    return owners_by_header


def merge_validation_stages(series: Sequence[QuantitySeries]) -> Sequence[QuantitySeries]:
    """Coalesce PM2.5 columns whose headers differ only in a stage such as "validated" or "preliminary"."""
    pm25 = [item for item in series if item.quantity == "pm25"]
    stems = {VALIDATION_STAGE.sub("", normalize_header(item.source)).strip() for item in pm25}
    if (
        len(pm25) < 2
        or len(stems) > 1
        or not VALIDATION_STAGE.search(normalize_header(pm25[0].source))
        or len({item.unit for item in pm25}) > 1
    ):
        return series
    values = reduce(
        lambda first, second: np.where(np.isnan(first), second, first), (item.values for item in pm25)
    )
    merged = replace(pm25[0], source=" + ".join(item.source for item in pm25), values=values)
    return [
        replace(item, owners=("",)) for item in (merged, *series) if item is merged or item.quantity != "pm25"
    ]


def _is_code_column(sheet: Sheet, header: str) -> bool:
    """Return whether the column has only single digits, like `PM25_Measured` (0 or 1) or `PM2.5 level`."""
    return all(re.fullmatch(r"\d(\.0)?", cell) for cell in sheet.get_examples(header))


def list_ignored_pm25_columns(labels: Mapping[str, Label], chosen_headers: Collection[str]) -> list[str]:
    """Return the PM2.5 headers that were not chosen, but may belong to other sensors."""
    pm25 = {header: label for header, label in labels.items() if label.quantity == "pm25"}
    bases = {label.basis for header, label in pm25.items() if header in chosen_headers}
    return [
        header
        for header, label in pm25.items()
        if header not in chosen_headers and label.owner and label.basis in bases
    ]


def split_long_values(
    labels: Mapping[str, Label],
    measures: Sequence[tuple[str, str | None]],
    measure_codes: Ints,
    sensor_codes: Ints,
    values: Floats,
    names_are_entities: bool,
) -> Iterator[QuantitySeries]:
    """Yield a series per labelled parameter and unit. Each sensor gets the best parameter that it reports.

    `measures` are (parameter, unit) pairs, indexed by `measure_codes`. The three arrays have shape (rows,).
    """
    ends = np.cumsum(np.bincount(measure_codes, minlength=len(measures)))
    row_groups = np.split(np.argsort(measure_codes, kind="stable"), ends)
    rows_by_parameter: defaultdict[str, list[tuple[str | None, Ints]]] = defaultdict(list)
    rows: Ints
    for (parameter, unit), rows in zip(measures, row_groups, strict=False):
        rows_by_parameter[parameter].append((unit, rows))
    sensor_count = int(sensor_codes.max(initial=0)) + 1
    for owner, parameters in group_by_owner(labels, names_are_entities).items():
        covered: dict[str, Bools] = {}  # by quantity: the sensors that already have a parameter
        for parameter in parameters:
            label, source = labels[parameter], normalize_text(parameter)
            has_better = covered.setdefault(label.quantity, np.zeros(sensor_count, bool)).copy()
            for unit, rows in rows_by_parameter[parameter]:
                sensors, subset = sensor_codes.take(rows), values.take(rows)
                if (is_dropped := np.isnan(subset) | has_better.take(sensors)).any():
                    rows, sensors, subset = rows[~is_dropped], sensors[~is_dropped], subset[~is_dropped]
                covered[label.quantity][sensors] = True
                if len(rows):
                    yield QuantitySeries(
                        source, label.quantity, unit or label.unit, (owner,), subset, rows, label.basis
                    )
