"""The weather inputs that move each day's forecast most. Field names are keys of the JSON and the state."""

from datetime import date
from itertools import count

from msgspec import Struct

from hazecast_edge.data.forecasts import ForecastBatch
from hazecast_edge.data.times import DAY, HOUR

CHART_QUANTITIES = ("wind_speed", "wind_direction", "rain")


class Driver(Struct, frozen=True, gc=False):
    input: str  # a weather quantity
    effect: float  # the day's forecast divided by the forecast with `input` at its usual value, minus 1
    cause: str  # a clause such as "the wind drops"


DriversByDay = dict[date, tuple[Driver, ...]]  # strongest first; a day without drivers is absent


class DriverReport(Struct):
    """A site's drivers as computed at `origin`. They apply to later forecasts too, for up to a day."""

    origin: int = 0
    learning_key: str = ""  # identifies the model and the past weather that it has learned from
    outlook_issued: int = 0
    sensors: dict[str, DriversByDay] = {}
    site: DriversByDay = {}  # of the median outdoor response; for the sensors that `sensors` omits

    def applies_to(self, batch: ForecastBatch) -> bool:
        return batch.outlook_issued is not None and 0 <= batch.origin - self.origin < DAY

    def get_drivers(self, sensor: str, day: date) -> tuple[Driver, ...]:
        return self.sensors.get(sensor, self.site).get(day, ())


class WeatherHours(Struct):
    """The hourly wind and rain around the newest origin, as the model saw them. None where unknown."""

    start: int = 0
    columns: dict[str, list[float | None]] = {}  # by quantity

    def select_times(self, times: range) -> dict[str, list[float | None]]:
        """Return a column of each of `CHART_QUANTITIES` at `times`."""
        by_time = {
            name: dict(zip(count(self.start, HOUR), self.columns.get(name, ()))) for name in CHART_QUANTITIES
        }
        return {name: [*map(values.get, times)] for name, values in by_time.items()}
