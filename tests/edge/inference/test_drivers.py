"""Drivers, found with the bundled starter in simulated towns."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest

from hazecast_edge.data.forecasts import LEADS, OUTPUTS
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.drivers import DriverAnalysis
from hazecast_edge.inference.inputs import OriginWeather, SensorWindows
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.inference.outlook_blending import interpolate_outlook
from hazecast_edge.inference.predictor import Predictor
from hazecast_edge.pipeline.table_replay import TableWindows, WeatherReplay
from tests.support.weather_towns import START, simulate_town

SIGNIFICANT_EFFECT = np.log(1.25)  # of the simulated weather on a day's mean
USUAL_WEATHER = {
    "temperature": 10,
    "dew_point": 5,
    "pressure": 1000,
    "rain": 0,
    "wind_speed": 3,
    "wind_direction": 270,
}


def iter_first_drivers(town, days):
    """Yield the true effect on each next day, and the first driver's input as forecast at noon."""
    model = load_model("starter")
    windows = TableWindows(town.table, np.zeros(1, int), model.info, "pm25")
    predictor, replay = Predictor(model, "pm25", windows), WeatherReplay(town.outlooks, 0)
    for day in days:
        hour = 24 * day + 12
        origin = START + hour * HOUR
        predictor.learn_until(origin, record := replay.advance_to(origin))
        weather = predictor.get_weather(origin, record)
        analysis = DriverAnalysis(record, weather.window, origin, UTC)
        effects = analysis.compute_effects(
            predictor, windows.get_windows(np.array([0]), np.array([hour])), weather, ()
        )
        drivers = analysis.select_drivers(effects)[0].get(datetime.fromtimestamp(origin + DAY, UTC).date())
        yield (
            np.log(np.exp(town.true_effects[hour + 12 : hour + 36]).mean()),
            drivers[0].input if drivers else None,
        )


def count_first_drivers(driver, seeds, days):
    """Count the first drivers of the days on which `driver` has a significant effect."""
    towns = (simulate_town(driver, days.stop + 2, seed) for seed in seeds)
    pairs = (pair for town in towns for pair in iter_first_drivers(town, days))
    return Counter(name for effect, name in pairs if abs(effect) > SIGNIFICANT_EFFECT)


@pytest.mark.parametrize("driver", ["wind_speed", "rain"])
def test_simulated_driver_is_first_on_most_significant_days(driver):
    counts = count_first_drivers(driver, [1], range(92, 120))
    assert counts[driver] > counts.total() / 2


@pytest.mark.long
@pytest.mark.parametrize("driver", ["wind_speed", "rain"])
def test_simulated_driver_is_first_on_90_percent_of_significant_days(driver):
    counts = count_first_drivers(driver, range(21, 31), range(92, 150))
    print(f"{driver}: {counts[driver] / counts.total():.1%} of {counts.total()} days; {counts}")
    assert counts[driver] >= 0.9 * counts.total()


def test_no_driver_is_named_where_weather_has_no_effect():
    names = [name for _, name in iter_first_drivers(simulate_town(None, 90, 11), range(60, 88))]
    assert names == [None] * 28


class LinearPredictor:
    """A site model whose logarithm is linear in its one outlook channel."""

    def __init__(self, slope):
        self.slope = slope

    def predict(self, _windows, weathers, rows):
        logs = np.array([np.nan_to_num(weather.outlook) * self.slope for weather in weathers])[rows]
        return np.broadcast_to(np.expm1(4 + logs - logs[0, 0]), (len(rows), LEADS, len(OUTPUTS)))


@pytest.mark.parametrize(
    ("changes", "channel", "slope", "expected"),
    [
        ({"wind_speed": 1}, "wind_speed", -0.2, "the wind drops"),
        ({"wind_speed": 8, "wind_direction": 315}, "wind_speed", -0.2, "a north-west wind picks up"),
        ({"wind_speed": 8, "wind_direction": 90}, "wind_speed", -0.2, "an east wind picks up"),
        ({"wind_direction": 180}, "wind_direction", 0.01, "the wind comes from the south"),
        ({"rain": 2}, "rain", -0.2, "it rains"),
        ({"temperature": 0, "dew_point": -5}, "temperature", -0.05, "it is colder than usual"),
        ({"dew_point": 10}, "humidity", 0.02, "the air is more humid than usual"),
        ({"pressure": 1030}, "pressure", 0.02, "the pressure is high"),
        ({"wind_speed": 1}, "rain", -0.2, None),  # the model does not respond to the unusual input
    ],
)
def test_cause_describes_the_input_that_the_model_responds_to(changes, channel, slope, expected):
    origin, hours = START + 12 * HOUR, np.arange(-30 * 24, 120)
    is_tomorrow = (hours >= 24) & (hours < 48)
    columns = {
        name: np.where(is_tomorrow, changes.get(name, value), value) for name, value in USUAL_WEATHER.items()
    }
    columns["humidity"] = np.where(is_tomorrow & (changes == {"dew_point": 10}), 100, 71)
    outlook = Outlook(origin, START + hours * HOUR, tuple(columns), np.float32([*columns.values()]).T)
    record = WeatherReplay([outlook], 0).advance_to(origin)
    leads = interpolate_outlook(outlook, origin + HOUR * np.arange(1, LEADS + 1), [channel])
    analysis = DriverAnalysis(record, record.get_window(origin).values, origin, UTC)
    windows = SensorWindows(*np.zeros((len(SensorWindows._fields), 1)))
    effects = analysis.compute_effects(
        LinearPredictor(slope), windows, OriginWeather(None, leads, origin), [channel]
    )
    (drivers,) = analysis.select_drivers(effects)
    causes = {day.day: [driver.cause for driver in day_drivers] for day, day_drivers in drivers.items()}
    assert causes == ({2: [expected]} if expected else {})
