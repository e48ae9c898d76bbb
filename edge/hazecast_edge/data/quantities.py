"""The built-in quantities, with their canonical units and valid ranges."""

from typing import NamedTuple


class Quantity(NamedTuple):
    unit: str
    low: float
    high: float


QUANTITIES = {
    "pm25": Quantity("µg/m³", 0, 2000),
    "pm10": Quantity("µg/m³", 0, 10_000),
    "pm1": Quantity("µg/m³", 0, 2000),
    "so2": Quantity("µg/m³", 0, 10_000),
    "no2": Quantity("µg/m³", 0, 5000),
    "co": Quantity("µg/m³", 0, 200_000),
    "o3": Quantity("µg/m³", 0, 2000),
    "temperature": Quantity("°C", -60, 70),
    "dew_point": Quantity("°C", -80, 45),
    "humidity": Quantity("%", 0, 100),
    "pressure": Quantity("hPa", 500, 1100),
    "rain": Quantity("mm", 0, 500),
    "wind_speed": Quantity("m/s", 0, 120),
    "wind_direction": Quantity("°", 0, 360),
    # Channel B of a dual-channel sensor. Screening merges it into pm25.
    "pm25_b": Quantity("µg/m³", 0, 2000),
}

FORECAST_POLLUTANTS = ("pm25", "pm10", "no2", "o3", "so2", "co")  # stored formats depend on this order
POLLUTANTS = frozenset({*FORECAST_POLLUTANTS, "pm25_b", "pm1"})
