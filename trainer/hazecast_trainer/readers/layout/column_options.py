"""Parse `--column` options, and apply them to headers and parameter names."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import Basis, Label, is_pm1_without_point, parse_label
from hazecast_edge.data.units import get_conversion, is_unit
from hazecast_edge.ingest.backfill.delimited_text import format_input_names, normalize_text

ROLES = ("time", "sensor", "parameter", "value", "unit")

_PREFERRED_RANK_BONUS = 100


def matches_wildcard(pattern: str, text: str) -> bool:
    """Return whether `text` equals `pattern`, ignoring case, where * matches any characters."""
    literals = map(re.escape, normalize_text(pattern).split("*"))
    return bool(re.fullmatch(".*".join(literals), text, re.IGNORECASE))


@dataclass(frozen=True)
class ColumnOption:
    """One `--column ROLE=PATTERN[:UNIT]`."""

    argument: str
    role: str  # one of `ROLES`, or a quantity
    pattern: str
    unit: str | None

    def matches_name(self, name: str) -> bool:
        return matches_wildcard(self.pattern, name) or name == f"column {self.pattern}"


@dataclass(frozen=True)
class ColumnOptions:
    """Labels names by the user's options first, and by the built-in aliases otherwise."""

    quantities: Collection[str]
    options: tuple[ColumnOption, ...] = ()
    preferred_basis: Basis | None = None  # wins among a sensor's PM2.5 columns

    @classmethod
    def from_arguments(
        cls, arguments: Sequence[str], quantities: Collection[str], preferred_basis: Basis | None
    ) -> Self:
        """Parse the `arguments` of `--column`, and raise `UserError` for an invalid one."""
        return cls(
            quantities, tuple(_parse_option(argument, quantities) for argument in arguments), preferred_basis
        )

    def select_headers(self, role: str, headers: Sequence[str]) -> list[str]:
        """Return the `headers` that an option assigns to `role`."""
        return [
            name
            for option in self.options
            if option.role == role
            for name in headers
            if option.matches_name(name)
        ]

    def label_names(self, names: Collection[str]) -> dict[str, Label]:
        """Return the label of each name that denotes a quantity. An option disables its aliases."""
        explicit = {name: label for name in names if (label := self.get_explicit_label(name))}
        assigned = [label.quantity for label in explicit.values()]
        if assigned.count("pm25") > 1:  # each column is a separate sensor
            explicit |= {
                name: label._replace(owner=(parse_label(name) or label).owner or name)
                for name, label in explicit.items()
                if label.quantity == "pm25"
            }
        detected = {}
        for name in names:
            label = parse_label(name, self.quantities)
            if label and label.quantity == "pm10" and is_pm1_without_point(name, names):
                label = label._replace(quantity="pm1")
            if label and label.quantity not in assigned and label.quantity.removesuffix("_b") not in assigned:
                is_preferred = self.preferred_basis and label.basis == self.preferred_basis
                detected[name] = (
                    label._replace(rank=label.rank - _PREFERRED_RANK_BONUS) if is_preferred else label
                )
        return detected | explicit

    def get_explicit_label(self, name: str) -> Label | None:
        """Return the label that an option assigns to `name`, or None."""
        if not (option := self._find_quantity_option(name)):
            return None
        detected = parse_label(name, self.quantities)
        detected_unit = detected.unit if detected and detected.quantity == option.role else None
        return Label(option.role, option.unit or detected_unit)

    def _find_quantity_option(self, name: str) -> ColumnOption | None:
        # Exact names take precedence over wildcards, so that pm25=* can be combined with temperature=T.
        for option in sorted(self.options, key=lambda option: "*" in option.pattern):
            detected = parse_label(name, self.quantities)
            is_other_quantity = "*" in option.pattern and detected and detected.quantity != option.role
            if option.role not in ROLES and not is_other_quantity and option.matches_name(name):
                return option
        return None

    def match_roles(self, roles: Collection[str], headers: Sequence[str]) -> frozenset[ColumnOption]:
        """Return the options for `roles` that match any of `headers`."""
        return frozenset(
            option
            for option in self.options
            if option.role in roles and any(map(option.matches_name, headers))
        )

    def match_names(self, names: Iterable[str]) -> frozenset[ColumnOption]:
        """Return the options that assign a quantity to any of `names`."""
        return frozenset(filter(None, map(self._find_quantity_option, names)))

    def require_all_used(self, used_options: Collection[ColumnOption], headers: Sequence[str]) -> None:
        """Raise `UserError`, listing `headers`, if an option is not in `used_options`."""
        for option in self.options:
            if option not in used_options:
                raise UserError(
                    f"--column {option.argument} matches nothing. "
                    f"The columns are: {format_input_names(headers, 60)}."
                )


def _parse_option(argument: str, quantities: Collection[str]) -> ColumnOption:
    role, _, pattern = (part.strip() for part in argument.partition("="))
    label = parse_label(role, quantities)
    role = label.quantity if label and not label.owner else role.lower()
    if not pattern or role not in (*ROLES, *quantities):
        raise UserError(
            f"Cannot use --column {argument}. Write it like --column pm25=field4, with one of these "
            f"before the = sign: {', '.join((*ROLES, *quantities))}."
        )
    header, _, unit = pattern.rpartition(":")
    if role in ROLES or not header or not is_unit(unit):
        return ColumnOption(argument, role, pattern, None)
    try:
        get_conversion(role, unit)
    except ValueError as error:
        raise UserError(f"Cannot use --column {argument}: {error}.") from None
    return ColumnOption(argument, role, header, unit)
