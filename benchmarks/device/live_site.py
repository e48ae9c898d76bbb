"""The agent's memory and stalls on a site with history and weather, as a simulated clock passes the hours."""

from functools import partial

import numpy as np

from benchmarks.device.harness import START, generate_readings, print_table, run_subscriber, simulate_pm25
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.storage.rescreening import rescreen_if_reconfigured
from hazecast_edge.storage.state import open_reader, open_writer
from tests.support.open_meteo import FakeOpenMeteo

HISTORY_DAYS = 35
FIRST_HOUR = START // DAY * DAY + 5 * HOUR  # so that the daily learning at 06:00 UTC is included


def benchmark_memory():
    """Measure two hours with history, an outlook and past weather. The second has a reading a minute."""
    rows = []
    for sensors in (100, 1000, 10_000):
        *peaks, stall = measure_live_site(sensors)
        rows.append((f"{sensors:,}", *(f"{peak:.0f} MiB" for peak in peaks), f"{stall * 1000:.0f} ms"))
    print_table(
        ("Sensors", "Peak memory, hourly readings", "Then one-minute readings", "Longest stall"), rows
    )


def measure_live_site(sensors):
    """Return the peak MiB after the first hour and after the second, and the longest stall in seconds."""
    second_hour, end = FIRST_HOUR + HOUR, FIRST_HOUR + 2 * HOUR
    with (
        FakeOpenMeteo() as weather,
        run_subscriber("agent", prepare_agent=partial(_prepare_site, sensors, weather)) as agent,
    ):
        agent.wait_until_idle()
        agent.gauges.stall_seconds, peaks = 0, []
        # After each burst, the agent closes any hour that is due, and then makes provisional forecasts.
        for times in ([FIRST_HOUR], [second_hour], range(second_hour + MINUTE, end, MINUTE), [end]):
            agent.gauges.skip_to(times[-1])
            agent.publish_messages(generate_readings(sensors, times, seed=times[0]))
            point_count = sensors * LEADS * ((times[-1] - FIRST_HOUR) // HOUR)
            agent.wait_until(lambda count=point_count: agent.sink.point_count >= count)
            agent.wait_until_idle()
            peaks.append(agent.read_peak_mebibytes())
        with open_reader(agent.log.with_name("state")) as state:
            usage = state.values.weather_usage
        assert usage["in_use"], usage
        assert usage["learned_days"] >= HISTORY_DAYS, usage
        return peaks[1], peaks[-1], agent.gauges.stall_seconds


def _prepare_site(sensors, weather, directory, gauges, influx_url):
    """Store the history as sent, with an hour of one-minute readings that the agent will have to delete."""
    gauges.set_clock(FIRST_HOUR)
    weather.get_time = gauges.get_clock
    outlook = f'[outlook]\nlatitude = 52.2\nlongitude = 21.0\nserver = "{weather.url}"\n'
    (directory / "site.toml").write_text(outlook)
    hours = range(FIRST_HOUR - HISTORY_DAYS * DAY, FIRST_HOUR, HOUR)
    values = simulate_pm25(sensors, hours, np.random.default_rng(0)).astype(np.float32)[..., None]
    history = HourlyTable(hours.start, tuple(f"s{index}" for index in range(sensors)), ("pm25",), values)
    (directory / "state").mkdir()
    with open_writer(directory / "state") as state:
        state.set_utc_offset(0, "the benchmark")
        rescreen_if_reconfigured(state, Config())
        state.hours.merge_raw(history, overwrite=True)
        state.hours.save_screened(history)
        state.outbox.set_target(f"{influx_url} air")
        state.outbox.set_cursor("hours", state.outbox.get_newest_id("hours"))
        state.values.closed_hour = hours[-1]
        state.sensors.set_last_seen((FIRST_HOUR - MINUTE, sensor_id) for sensor_id in range(sensors))
        expiring_hour = FIRST_HOUR - round(Config().keep.readings_days) * DAY
        for time in range(expiring_hour, expiring_hour + HOUR, MINUTE):
            for sensor_id in range(sensors):
                state.readings.add_reading(time * 10**6, sensor_id, {"pm25": 12.3})
        state.commit()
