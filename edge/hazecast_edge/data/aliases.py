"""Recognition of the quantity that a column header, a message key or an entity name refers to."""

import re
from collections.abc import Collection, Container
from functools import lru_cache
from typing import Literal, NamedTuple

from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.units import compile_word_pattern, find_unit, normalize_symbols

MAX_LABEL_LENGTH = 300

Basis = Literal["raw", "atm", "cf1", "corrected"]
Placement = Literal["indoor", "outdoor"]


class Label(NamedTuple):
    """The parsed parts of a header, key or entity name."""

    quantity: str
    unit: str | None = None  # None if the label has no unit
    basis: Basis | None = None  # which of a sensor's output variants it is
    rank: int = 0  # of several labels for one quantity, the lowest rank is preferred
    owner: str = ""  # the remaining words, which may name a device


_PM = r"(?:pm|рм|mp|particulate[ _]?matter|particles?|mc|mass[ _]?conc(?:entration)?)[ _\-<(]{0,3}"
_MICRONS = r"(?![\d]|[.,]\d)(?:[ _]?[uμm]?m(?![a-z/]))?"
_NAMES = {
    "pm25": rf"{_PM}(?:2[ _.,·p\-]?5|02){_MICRONS}|fine[ _](?:suspended )?partic(?:les|ulates?(?: matter)?)"
    r"(?: pm ?2\.5)?|(?:^|< ?)2[.,]5 ?[uμ]m(?=\W*[uμ]g)|细颗粒物|細懸浮微粒|초미세먼지",
    "pm10": rf"{_PM}10(?:[_.,p]?0)?{_MICRONS}",
    "pm1": rf"{_PM}(?:1(?:[_.,p]0)?|01){_MICRONS}",
    "so2": r"so_?2|sul(?:f|ph)ur[ _]?dioxide",
    "no2": r"no_?2|nitrogen[ _]?dioxide",
    "co": r"co(?![ _]?2)|carbon[ _]?monoxide",
    "o3": r"o_?3|ozone?|ozono",
    "dew_point": r"dew[ _\-]?(?:point|pt|p)?(?:[ _]?temp(?:erature)?)?|dwpt|taupunkt",
    "temperature": r"temp(?:[eé]rat(?:ure?|ura|uur))?|a?tmp|lufttemperatur|air_?tc"
    r"|температура|[温溫]度|[气気]温",
    "humidity": r"(?:rel(?:ative)?[ _.]*)?(?:humidity|humid|humi?)|rhum|rh|humedad|humidit[eé]|wilgotno\w+"
    r"|(?:luft)?feuchte?(?:igkeit)?|h?umidade|umidità|влажность|(?:相对|相對)?[湿濕]度",
    "pressure": r"pressure|press?|baro(?:meter)?|(?:luft)?druck|pression|presi[oó]n|ci[sś]nienie",
    "rain": r"rain(?:[ _]?fall)?|prec(?:ip(?:itation)?)?|prcp|niederschlag",
    "wind_speed": r"wind[ _]?(?:speed|spd|velocity|geschwindigkeit)|wspd|wspm",
    "wind_direction": r"wind[ _]?(?:direction|direc|dir|bearing|deg|richtung)|wdir",
}
# Abbreviations are too short to match among other words. P1 does mean PM10 in Sensor.Community's firmware.
_MODULE_PREFIX = r"(?:(?:sds|pms|sps|npm|hpm|ips|sen)\w*?_)?"
_ABBREVIATIONS = {
    "pm25": rf"{_MODULE_PREFIX}p2|fsp",
    "pm10": rf"{_MODULE_PREFIX}p1|rsp",
    "pm1": rf"{_MODULE_PREFIX}p0",
    "temperature": "t|at",
    "pressure": "bp",
    "rain": "rf",
    "wind_speed": "ws|wind",
    "wind_direction": "wd",
}
_NAME_PATTERNS = {quantity: compile_word_pattern(pattern) for quantity, pattern in _NAMES.items()}
_ABBREVIATION_PATTERNS = {
    quantity: re.compile(rf"(?i:{pattern})(?= ?[(\[].*|$)") for quantity, pattern in _ABBREVIATIONS.items()
}

_BASIS_PATTERNS: dict[Basis, re.Pattern[str]] = {
    "corrected": compile_word_pattern(
        r"(?:(?:humidity|rh)[ _\-])?(?:corr(?:ected)?|compensated|calibrated|adj(?:usted)?)|alt|epa"
    ),
    "cf1": compile_word_pattern(r"cf[ _=]?1|standard|std"),
    "atm": compile_word_pattern(r"atm(?:ospheric)?|env(?:ironment(?:al)?)?"),
    "raw": compile_word_pattern(r"raw|uncorrected|uncalibrated"),
}
_BASIS_RANKS = {"raw": 0, None: 4, "atm": 4, "cf1": 8, "corrected": 12}

# Next to a quantity's name, these words denote something else: an index, count, statistic, fraction or flag.
_DERIVED_WORDS = (
    r"aqi|caqi|daqi|index|idx|nowcast|category|counts?|cnt|pcs|nc|(?:non.?)?volatile"
    r"|min(?:imum)?(?<!\dmin)(?<!\d[ _\-]min)|max(?:imum)?|st[ _]?d[ _]?dev|sd|variance|error|uncertainty"
    r"|(?:8|12|24)[ _\-]?(?:h|hrs?|hours?|g)|daily|rolling|running|forecast|predicted|ratio|trend|change"
    r"|flags?|status|units?|qc|qa|valid(?:ity)?|filled|imputed|method|threshold|limit|offset|alarm"
    r"|cpu|core|chip|board|battery|soil|water|feels|apparent|abs(?:olute)?|vapou?r|gusts?|as|probability"
    r"|num(?:ber)?(?:[ _]?conc(?:entrations?)?)?|life(?:time)?|settings?|config"
)
_DERIVED_SUFFIX = compile_word_pattern(
    rf"{_DERIVED_WORDS}|p[pb][mb]|(?:/ ?|per )(?:dl|0[.,]1 ?l|cm3|cc)|g/m3|k?ohms?|mv"
)
_DERIVED_PREFIX = re.compile(rf"{compile_word_pattern(_DERIVED_WORDS).pattern}[\W_]*$")
_FILLER_WORDS = compile_word_pattern(
    r"conc(?:entrations?)?|mass|weight|values?|readings?|level|mean|avg|average|hourly|measured|modell?ed"
    r"|current|amb(?:ient)?|feinstaub|particulate(?: matter)?|barometric|local conditions|resultant|scalar"
    r"|lc|stp|1[ _\-]?(?:g|h|hr|hour)|^air(?=[\W_]*$)|[浓濃]度|농도"
)
# Adafruit's library omits the point: its pm10 is PM1.0, its pm100 is PM10, and "particles 25um" is a count.
_ADAFRUIT_MASS = re.compile(r"pm10(0?)(?=[ _](?:standard|env)$)")
_ADAFRUIT_COUNT = re.compile(r"(?i)particles[ _]?\d+(?:[._p]\d)?[ _]?[uμ]m(?!.*g)")
_PM10_WITHOUT_POINT = re.compile(r"(?i)(pm[ _]?10)(?![._,p]?\d)")
# Weather Underground's protocol, which most weather stations use, joins words without a separator.
_JOINED_WORD = re.compile(
    r"(?i)(?<![a-z])(temp(?:erature)?(?=[fc]$)|dew(?:pt|point)(?=[fc]$)|windspeed(?=(?:mph|kmh|kph)$)"
    r"|out(?:door)?(?=temp|humi))"
)
_PLACEMENT_PATTERNS: dict[Placement, re.Pattern[str]] = {
    "indoor": compile_word_pattern(
        r"in(?:doors?|side|terior)|innen|room|in(?![ _](?:celsius|fahrenheit|kelvin|percent|deg))"
    ),
    "outdoor": compile_word_pattern(r"out(?:doors?|side)?|ext(?:erior|ernal)?|aussen|außen"),
}
_COARSE_FRACTION = re.compile(
    r"(?i)pm ?(?:10 ?[-–/] ?(?:pm ?)?2[.,]5|2[.,]5 ?[-–/] ?(?:pm ?)?10)(?![\d.]| ?min)"
)
_SERIES_TAG = re.compile(r'\w+ ?[=:] ?"?([^",}]*)"?(?=[^{]*})')  # as in pm25{sensor="roof"}
_CHANNEL = re.compile(r"[\W_]*(?:ch(?:annel)?[ _]?)?([ab])[\W_]*", re.IGNORECASE)


def parse_label(text: str, declared: Collection[str] = ()) -> Label | None:
    """Return the label in `text`, or None. Custom quantities in `declared` match only by their exact name."""
    name = re.sub(r"[ \-]", "_", text.strip().lower())
    if name in declared and name not in QUANTITIES:
        return Label(name)
    return _parse_builtin_label(text) if len(text) <= MAX_LABEL_LENGTH else None


def is_pm1_without_point(name: str, names: Container[str]) -> bool:
    """Return whether the PM10 in `name` is PM1.0, because `names` has the same name with pm100."""
    counterpart, count = _PM10_WITHOUT_POINT.subn(r"\g<1>0", name)
    return count > 0 and counterpart in names


def get_placement(name: str) -> Placement | None:
    """Return where `name` says that its value was measured, as in `inTemp` or `outdoor/humidity`."""
    return next((key for key, pattern in _PLACEMENT_PATTERNS.items() if pattern.search(name)), None)


@lru_cache(4096)
def _parse_builtin_label(text: str) -> Label | None:
    text = normalize_symbols(text).removeprefix("sensor.")  # Home Assistant's domain
    if _ADAFRUIT_COUNT.search(text) or _COARSE_FRACTION.search(text):
        return None
    text = _JOINED_WORD.sub(r"\1 ", _ADAFRUIT_MASS.sub(r"pm1\1", text))
    if not (quantity_match := _find_quantity(text)):
        return None
    quantity, match = quantity_match
    prefix, suffix = text[: match.start()], text[match.end() :]
    unit = None
    if unit_match := find_unit(quantity, suffix):
        unit, match = unit_match
        suffix = suffix[: match.start()] + suffix[match.end() :]
    if _DERIVED_PREFIX.search(prefix) or _DERIVED_SUFFIX.search(suffix):
        return None
    context = f"{prefix} {suffix}"
    basis = next((basis for basis, pattern in _BASIS_PATTERNS.items() if pattern.search(context)), None)
    for pattern in (*_BASIS_PATTERNS.values(), _FILLER_WORDS):
        prefix, suffix = pattern.sub("", prefix), pattern.sub("", suffix)
    rank = _BASIS_RANKS[basis] + 1
    if channel := _CHANNEL.fullmatch(suffix):
        suffix, is_channel_b = "", channel[1] in "bB"
        if quantity == "pm25":  # prefer the separate channels to their mean, which hides a failed one
            quantity, rank = "pm25_b" if is_channel_b else quantity, rank - 1
        else:
            rank += 1 + is_channel_b
    suffix = _SERIES_TAG.sub(r"\1", suffix)
    owner = " ".join(filter(None, (re.sub(r"^[\W_]+|[\W_]+$", "", part) for part in (prefix, suffix))))
    return Label(quantity, unit, basis, rank, owner)


def _find_quantity(text: str) -> tuple[str, re.Match[str]] | None:
    """Return the last quantity named, as in `pm25_monitor_humidity`, but never a gas if a PM is named."""
    for quantity, pattern in _ABBREVIATION_PATTERNS.items():
        if match := pattern.match(text):
            return quantity, match
    text = _BASIS_PATTERNS["corrected"].sub(lambda match: " " * len(match[0]), text)
    matches = [(name, match) for name, pattern in _NAME_PATTERNS.items() for match in pattern.finditer(text)]
    if any(name.startswith("pm") for name, _ in matches):
        matches = [pair for pair in matches if pair[0] not in ("so2", "no2", "co", "o3")]
    return max(matches, key=lambda pair: (pair[1].end(), -pair[1].start()), default=None)
