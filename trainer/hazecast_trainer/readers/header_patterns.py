"""Patterns for headers and cells that are not quantities. Quantities are in `hazecast_edge.data.aliases`.

Lists are for `match_headers`, in order of preference. Names that end in `_CELL` match cells, not headers.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

TIME = re.compile(
    r"time|date|stamp|epoch|unix|created|zeit|datum|fecha|tijd|дата|время|日期|日付|日時|时间|時間|일시|날짜"
    r"|\b(utc|gmt|ts|t|dt|data|czas|hora|heure|tid|tarih|when|start|from|begin|end|day|year|hour"
    r"|last (changed|updated|seen))\b"
)
UNRELATED_TIME = re.compile(
    r"result|modif|last change$|updated (at|on)|insert|export|download|uptime|install|issued|calibrat"
    r"|sun ?(rise|set)"
)
# A collector stamps a backlog on arrival, and some append Z to local times.
SECONDARY_TIME = re.compile(
    r"receiv|created|server|upload|ingest|collect|fetch|scrap|crawl|retriev|import|sync|arriv|stored|saved"
    r"|publish|process|request|poll|loaded|local"
)
READING_TIME = re.compile(r"measur|\bobs|sampl|reading")
PERIOD_END = re.compile(
    r"\b((end|eind|slutt?|stop)(time|date|zeit|datum|tijd|tid)*|ending|to|until|fin|fine|fim|hasta|bis|ende"
    r"|till?|koni?ec)\b|结束|終了"
)
UTC = re.compile(r"(\b|(?<=time)|(?<=date))(utc|gmt|zulu)(\b|(?=date|time))")
STANDARD_TIME = re.compile(r"\b(lst|standard time)\b")
HOUR_ENDING = re.compile(r"(hour|period|interval|time)[ -]end(ing|ed)", re.IGNORECASE)
ZONE = ["utc offset seconds", "(time zone|tz)( name)?"]
UTC_OFFSET = [
    "((utc|gmt|tz|time zone|zone|time) (offset|diff(erence)?)|offset( from| to)? (utc|gmt))( in)?"
    "( (h|hrs?|hours?|min|mins|minutes|s|secs?|seconds))?",
    "time zone|tz|offset",
]

# English, German, Dutch, Scandinavian, French, Spanish, Portuguese, Italian, Polish, Turkish and Russian.
MONTHS = [
    r"(?:jan|jän|ene|gen|sty|oca|янв)[^\W\d]*",
    r"(?:feb|f[eé]v|lut|şub|фев)[^\W\d]*",
    r"mar|march|mars|marzo|março|marca|marzec|marts?|mär|märz|mrz|mrt|maart|мар[^\W\d]*",
    r"(?:apr|avr|abr|kwi|nis|апр)[^\W\d]*",
    r"may|mayo|may\u0131s|maio?|mei|maja?|mag|maggio|май|мая",
    r"(?:jun|juin|giu|cze|haz|июн)[^\W\d]*",
    r"(?:jul|juil|lug|lip|июл)[^\W\d]*|tem|temmuz",
    r"(?:aug|ao[uû]|ago|sie|ağu|авг)[^\W\d]*",
    r"(?:sep|set|wrz|eyl|сен)[^\W\d]*",
    r"(?:oct|okt|ott|out|pa[zź]|eki|окт)[^\W\d]*",
    r"(?:nov|lis|kas|ноя)[^\W\d]*",
    r"(?:d[eé]c|de[sz]|dic|gru|ara|дек)[^\W\d]*",
]
AM, PM = r"a\.? ?m\b\.?|上午|午前|오전|πμ|sa\b", r"p\.? ?m\b\.?|下午|午後|오후|μμ|ch\b"

_QUALIFIER = "(utc|gmt|local|lst|lt|[a-z]st|start|end|ending|beginning|of day|hhmm|issue|init|valid)"
DATE_PARTS = {
    part: [f"({_QUALIFIER} )*({names})( {_QUALIFIER})*"]
    for part, names in {
        "year": "year|yr|yyyy|yy|ano|anno|annee|jahr|jaar|rok|vuosi|年",
        "month": "month|mon|mo|mm|m|mes|mese|mois|monat|maand|miesiac|kuukausi|月",
        "day": "day|dd|dy|d|dia|giorno|jour|tag|dag|dzien|paiva|日",
        "day of year": "doy|day of year|julian day",
        "hour": "hour|hr|hh|hora|ora|heure|stunde|godzina|uur|saat|час|time|时|時|小时",
        "minute": "minute|minuto|min|mm",
    }.items()
}

_LOCATION = "(stations?|site|location|monitor|box|estacion|stazione|stacja)"
SENSOR = [
    "sensor",
    f"(sensor|device|{_LOCATION}) name",
    "(sensor|device|node) (id|index)|device|node|dev eui",
    "(air quality )?(station|site|estacion|stazione|stacja)|nom site|standort|stasjon|estacao|станция"
    "|站点|測站|測定局",
    "location|place|room|monitor",
    f"{_LOCATION} (id|code|no|number)|sampling point( id)?|(full )?aqs (id|code)",
    "serial( no| number)?|mac( address)?|entity id|topic|host|name|city",
]
IDENTIFIER = re.compile(
    r"\b(u?u?id|name|serial|sn|source|sensor|device|station|label|node|kit|box|unit|logger|instrument)"
    r"( no| nr| number| code)?$|^id\b"
)
# The US EPA numbers a site within its county, and the county within its state.
SITE_CODE_PARTS = ["state code", "county code", "site (num|number)"]

PARAMETER = [
    "parameter (code|cd)",
    "(air )?(parameter|pollutant|polluant|variable|species|component|quantity|metric)( name| id)?",
    "field|(entity|statistic) id|(value|measurement|sensor|reading) type|magnitud|measurement",
]
VALUE = [
    "raw (conc|concentration|value)",
    "(sample )?measurement|(measured |reading )?value|concentration|conc|state|reading",
    "valeur|valor|valore|wert|messwert|wartosc|waarde|verdi|varde|hodnota|значение|浓度|数值"
    "|(arithmetic )?mean|average|avg|result|payload",
]
UNIT = [
    r"(\w+ )?units?( of measure(ment)?| name)?|uom|unite( de mesure)?|unita( di misura)?|unidade?|unitats"
    "|einheit|eenheid|enhet|jednost?ka"
]
DURATION = ["(sample )?duration|agg type|averaging (time|period)"]
LONG_DURATION_CELL = r"(?i)day|daily|month|year|\b(8|24)[ -]?h"
STATISTIC = ["(stat|statistics?|agg|aggregat(e|ion))( type| name| function)?"]
# Cells of such a column. Only the first usable statistic that occurs is read.
USABLE_STATISTICS = [
    "(arithmetic |hourly )?(mean|avg|average)|mittel(wert)?|moyenne|media|promedio|srednia|平均值?",
    "raw|uncorrected|observed|measured|value|instant(aneous)?",
    "median|p50",
    "corrected|calibrated|last",
]
OTHER_STATISTICS = [
    r"(min|max)(imum|imo|ima)?|low(est)?|high(est)?|peak|sum|total|count|n|range|sd|std?( dev)?"
    r"|var(iance)?|standard deviation|[pq] \d+|\d+(th)? percentile|forecast|predicted|最[大小]值?"
]
# Agencies export one series over several columns, one for each stage of validation.
VALIDATION_STAGE = re.compile(r"\b(no[nt]? |un)?(valid|verif|ratifi|prelim|provis)\w*")
SENSOR_MODEL = ["sensor type"]
PARTICLE_COUNTER_CELL = r"(?i)ppd42"
VALIDITY = [r"(\w+ ){0,3}(is )?(valid|validity|validite)"]
FLAG = [r"(\w+ ){0,3}(status|flags?|qc|qa|quality)( name| flag| code)?( \d+)?"]
FALSE_CELL = r"(?i)^\s*(-\d+(\.0)?|0(\.0)?|false|no?)\s*$"
INVALID_FLAG_CELL = (
    r"(?i)^i$|invalid|not valid|missing|suspect|\bbad\b|fault\b|faulty|error|calibration|maintenance|reject"
)
NO_ERROR_CELL = r"(?i)\b(no|without)[ _-]?(error|fault)|calibration[ _:-]+(ok|valid|passed)"
AIR_QUALITY_GRADE_CELL = re.compile(
    r"(?i)moderate|unhealthy|hazardous|\bvery\b|\b(medium|average|excellent)\b"
)

# The US EPA's parameter codes.
AQS_CODES = {
    "88101": "pm25",
    "88502": "pm25",
    "81102": "pm10",
    "42401": "so2",
    "42602": "no2",
    "42101": "co",
    "44201": "o3",
    "62101": "temperature",
    "62103": "dew_point",
    "62201": "humidity",
    "64101": "pressure",
    "61103": "wind_speed",
    "61104": "wind_direction",
}
# These codes are small numbers, so they apply only under a header that contains the key.
CODES_BY_HEADER_WORD = {
    "pollutant": {"6001": "pm25", "5": "pm10", "1": "so2", "8": "no2", "10": "co", "7": "o3"},  # the EEA
    "magnitud": {"9": "pm25", "10": "pm10", "1": "so2", "8": "no2", "6": "co (mg/m3)", "14": "o3"},  # Spain
}


@lru_cache(4096)
def normalize_header(header: str) -> str:
    """Return `header` as lowercase words without accents: `locationName` becomes `location name`."""
    text = "".join(
        char for char in unicodedata.normalize("NFKD", header[:300]) if not unicodedata.combining(char)
    )
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", " ", text)
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def match_headers(patterns: Sequence[str], headers: Iterable[str]) -> list[str]:
    """Return the `headers` that fully match a pattern, in the order of `patterns`. Spaces are optional."""
    normalized = {header: normalize_header(header) for header in headers}
    matching = (
        header
        for pattern in (re.compile(pattern.replace(" ", " ?")) for pattern in patterns)
        for header, text in normalized.items()
        if pattern.fullmatch(text)
    )
    return list(dict.fromkeys(matching))


def find_header(patterns: Sequence[str], headers: Iterable[str]) -> str | None:
    """Return the first result of `match_headers`, or None."""
    return next(iter(match_headers(patterns, headers)), None)
