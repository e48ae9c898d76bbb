import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.units import get_conversion, get_unit_conversions

ALIASES = {
    "pm25": "PM2.5|pm2_5|PM 2,5|pm02|PM₂.₅ (µg/m³)|pm2p5|SDS_P2|P2|pm25Raw|PM2.5_ATM_ug/m3|mc_2p5|MP2,5|PM2·5"
    "|Particulate matter < 2.5 µm|Fine particles|2.5um (ug/m3)|pm_25|Pył zawieszony PM2.5|PM2.5 1-hr",
    "pm25_b": "pm2_5_atm_b|PM2.5 Channel B",
    "pm10": "PM10|pm10.0_atm|pm10_0_cf_1|P1|pm100_env",
    "pm1": "PM1|pm1.0|pm01|P0|pm10 standard",
    "no2": "NO₂|Nitrogen dioxide",
    "co": "CO|CO (mg/m3)",
    "temperature": "TEMP|current_temp_f|atmp|AT|Température|sensor.pm25_monitor_temperature",
    "dew_point": "DEWP|dew point temperature",
    "humidity": "RH|rhum|relative_humidity_2m",
    "wind_direction": "wd|Modelled Wind Direction",
    None: "pm2.5_aqi|PM2.5 AQI|pm25_max|Volatile PM2.5|pm003Count|p_2_5_um|>=2.5um/dl|2.5_um_count|2.5um|CO2"
    "|rco2|NOx|durP1|cpu_temp|pm25_24h|PM2.5 forecast|attempt|company|PM4|particles 25um",
}


@pytest.mark.parametrize(("quantity", "names"), ALIASES.items())
def test_aliases_resolve_to_their_quantity(quantity, names):
    parsed = {name: (label := parse_label(name)) and label.quantity for name in names.split("|")}
    assert parsed == dict.fromkeys(parsed, quantity)


def test_rank_orders_raw_then_atm_then_cf1_then_corrected():
    ranks = [parse_label(name).rank for name in ("pm25_raw", "pm2_5_atm", "pm2_5_cf_1", "pm02_corrected")]
    assert ranks == sorted(set(ranks))


@pytest.mark.parametrize(
    ("quantity", "unit", "value", "expected"),
    [
        ("pm25", "ug.m-3", 7, 7),
        ("pm25", "\\xb5g/m\\xb3", 7, 7),
        ("pm25", "mg/m3", 0.007, 7),
        ("o3", "Parts per million", 0.001, 1.962),
        ("co", "ppb", 1, 1.145),
        ("temperature", "Degrees Fahrenheit", -40, -40),
        ("pressure", "mmHg", 760, 1013.25),
        ("wind_speed", "Knots", 10, 5.144),
    ],
)
def test_units_convert_to_the_canonical_unit(quantity, unit, value, expected):
    scale, offset = get_conversion(quantity, unit)
    assert value * scale + offset == pytest.approx(expected, rel=1e-3)


def test_ppb_is_rejected_for_pm25():
    with pytest.raises(ValueError, match="not a unit of pm25"):
        get_conversion("pm25", "ppb")


@given(
    st.sampled_from(
        [(name, unit) for name in QUANTITIES for unit in get_unit_conversions(name) if unit != "/"]
    ),
    st.booleans(),
)
def test_every_quantity_parses_with_each_of_its_units(pair, upper_case):
    label = parse_label(f"{pair[0].upper() if upper_case else pair[0]} ({pair[1]})")
    assert (label.quantity, label.unit) == pair
