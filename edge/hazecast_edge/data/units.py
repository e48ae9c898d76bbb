"""Recognition of unit spellings, and conversion to each quantity's canonical unit."""

import re
import unicodedata
from typing import NamedTuple

from hazecast_edge.data.quantities import QUANTITIES

_PER_M3 = r"[ _]?(?:/|per|[.·*-])?[ _]?n?m(?:\^?-?3|[^\x00-\x7f]{1,2}3?|\?)"
# Any non-ASCII character before "g/m" counts as a micro sign, because it is often wrongly encoded.
_UNIT_SPELLINGS = {
    "µg/m³": rf"(?:[u?]|mc|micro|[^\x00-\x7f]{{1,2}})g{_PER_M3}|micrograms?[ /_a-z]*met(?:er|re)s?",
    "mg/m³": rf"mg{_PER_M3}|milligrams?[ /_a-z]*met(?:er|re)s?",
    "ng/m³": rf"ng{_PER_M3}",
    "kg/m³": rf"kg{_PER_M3}",
    "ppb": r"ppbv?|parts per billion|nmol[/. ]mol(?:-1)?",
    "ppm": r"ppmv?|parts per million",
    "°C": r"(?:deg(?:rees?)?[ _]?|[^\x00-\x7f]{1,2} ?|[*o])?(?:c|cel|celsius|centigrade)",
    "°F": r"(?:deg(?:rees?)?[ _]?|[^\x00-\x7f]{1,2} ?|\*)?(?:f|fahrenheit)",
    "K": r"(?:deg(?:rees?)?[ _]?)?(?:k|kelvin)",
    "%": r"% ?(?:rh)?|percent(?: relative humidity)?|pct",
    "/": r"fraction",
    "hPa": r"hpa|mbar|mb|millibars?",
    "kPa": r"kpa",
    "Pa": r"pa|pascals?",
    "mmHg": r"mm[ _]?hg|torr|millimeters \(mercury\)",
    "inHg": r"in[ _]?hg|inches \(mercury\)",
    "m/s": r"m[/_ .]?s(?:ec|-1)?|mps|met(?:er|re)s?(?:/| per )second",
    "km/h": r"km[/_ ]?h(?:r|-1)?|km?ph",
    "mph": r"mph|miles(?:/| per )hour",
    "kn": r"kn|kts?|knots?",
    "mm": r"mm(?:/hr?)?|millimet(?:er|re)s?",
    "in": r"in|inch(?:es)?",
    "°": r"°|deg(?:rees?)?(?: compass)?",
}


class Conversion(NamedTuple):
    """The canonical value is `value * scale + offset`."""

    scale: float = 1.0
    offset: float = 0.0


_MOLAR_VOLUME = 24.465  # L/mol, at 25 °C and 1013.25 hPa
_MOLAR_MASSES = {"so2": 64.066, "no2": 46.006, "co": 28.010, "o3": 47.997}  # g/mol
_CONVERSIONS = {
    "µg/m³": {"mg/m³": Conversion(1000), "ng/m³": Conversion(0.001), "kg/m³": Conversion(1e9)},
    "°C": {"°F": Conversion(5 / 9, -160 / 9), "K": Conversion(1, -273.15)},
    "%": {"/": Conversion(100)},
    "hPa": {
        "Pa": Conversion(0.01),
        "kPa": Conversion(10),
        "mmHg": Conversion(1.333224),
        "inHg": Conversion(33.86389),
    },
    "mm": {"in": Conversion(25.4)},
    "m/s": {"km/h": Conversion(1 / 3.6), "mph": Conversion(0.44704), "kn": Conversion(1852 / 3600)},
}

_COMPASS_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"
COMPASS_DEGREES = {point: 22.5 * index for index, point in enumerate(_COMPASS_POINTS.split())}


def get_unit_conversions(quantity: str) -> dict[str, Conversion]:
    """Return the conversion from each unit of a built-in `quantity`, with the canonical unit first."""
    canonical_unit = QUANTITIES[quantity].unit
    conversions = {canonical_unit: Conversion()} | _CONVERSIONS.get(canonical_unit, {})
    if quantity in _MOLAR_MASSES:
        ppb_scale = _MOLAR_MASSES[quantity] / _MOLAR_VOLUME
        conversions |= {"ppb": Conversion(ppb_scale), "ppm": Conversion(1000 * ppb_scale)}
    return conversions


def normalize_symbols(text: str) -> str:
    """Return `text` with plain digits, minus signs and spaces, and with U+FFFD for each escaped byte."""
    text = re.sub(r"\\x[89a-f][0-9a-f]", "\ufffd", re.sub(r"</?su[bp]>", "", text))
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def compile_word_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` to match a whole word case-insensitively, also within snake_case and camelCase."""
    case_boundary = r"(?<=[a-z0-9])(?=[A-Z])"
    letter = r"[^\W\d_]"
    before_cjk = r"(?=[^\x00-\u2fff])"  # Chinese, Japanese and Korean text needs no spaces
    word_start = rf"(?:(?<!{letter})|{case_boundary}|(?=[^a-zA-Z]))"
    return re.compile(rf"{word_start}(?i:{pattern})(?:(?!{letter})|{case_boundary}|{before_cjk})")


_COUNT_UNIT = re.compile(r"(?i)#|pcs|counts?\b|part(?:icles?)?\b|(?:[1np] ?)?(?:/|per )|cm\^?-3")
_UNIT_PATTERNS = {unit: compile_word_pattern(spelling) for unit, spelling in _UNIT_SPELLINGS.items()}


def find_unit(quantity: str, text: str) -> tuple[str, re.Match[str]] | None:
    """Return the unit of `quantity` with the longest match in normalized `text`, and that match."""
    units = get_unit_conversions(quantity)
    matches = [(unit, match) for unit in units if (match := _UNIT_PATTERNS[unit].search(text))]
    return max(matches, key=lambda pair: len(pair[1][0]), default=None)


def is_count_unit(text: str) -> bool:
    """Return whether `text` is a unit of particle number, such as #/cm³ or pcs/0.1L."""
    return bool(_COUNT_UNIT.match(normalize_symbols(text[:100])))


def is_unit(text: str) -> bool:
    """Return whether all of `text`, ignoring brackets, is a unit of some quantity."""
    text = normalize_symbols(text[:100]).strip("()[] ")
    return any(pattern.fullmatch(text) for pattern in _UNIT_PATTERNS.values())


def get_conversion(quantity: str, unit: str | None) -> Conversion:
    """Return the conversion from `unit`, in any spelling. Raise ValueError if it does not fit `quantity`.

    The conversion is the identity if there is no `unit`, or if `quantity` is a custom one.
    """
    if not unit or quantity not in QUANTITIES:
        return Conversion()
    return get_unit_conversions(quantity)[parse_unit(quantity, unit)]


def parse_unit(quantity: str, spelling: str) -> str:
    """Return the standard symbol for `spelling`. Raise ValueError if it is not a unit of `quantity`."""
    units = get_unit_conversions(quantity)
    if spelling in units:
        return spelling
    if unit_match := find_unit(quantity, normalize_symbols(spelling[:100])):
        return unit_match[0]
    raise ValueError(f"{spelling[:100]!r} is not a unit of {quantity}; use one of {', '.join(units)}")
