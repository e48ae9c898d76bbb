import numpy as np
import pytest

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.neighbours import compute_neighbour_medians
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.pipeline.history_cache import HistoryCache
from hazecast_edge.pipeline.target_sensors import TargetSensors
from hazecast_edge.storage.state import open_writer
from hazecast_trainer.demo.simulation import simulate_site

WINDOW, ROWS = 100, np.arange(3)
TABLE = simulate_site(days=12, sensor_count=3, gap_fraction=0.1).table.select_quantities(["pm25", "pm10"])


def assert_windows_match(windows, origin, short_window):
    history = TABLE.slice_hours(origin - (WINDOW - 1) * HOUR, origin + HOUR).values
    medians = compute_neighbour_medians(history, np.zeros(3, int))
    unread_hours = 0 if short_window is None else WINDOW - short_window
    np.testing.assert_array_equal(windows.history, history[..., 0])
    np.testing.assert_array_equal(windows.own, history[:, unread_hours:])
    np.testing.assert_array_equal(windows.others, medians[:, unread_hours:])


@pytest.mark.parametrize("short_window", [0, 1, 72, None])
def test_windows_hold_every_hour_that_the_model_reads_and_overlays_leave_no_trace(tmp_path, short_window):
    metadata = ModelMetadata(channels=TABLE.quantities, window=WINDOW, short_window=short_window)
    with open_writer(tmp_path) as state:
        state.hours.merge_raw(TABLE, overwrite=True)
        (sensors := TargetSensors(state, "pm25", 0)).add_table(TABLE)
        cache = HistoryCache(state.hours, sensors, Config(), metadata)
        for origin in TABLE.hours.tolist():
            hour = TABLE.slice_hours(origin, origin + HOUR)
            run_steps(cache.load_hours(origin))
            cache.add_hours(hour)
            assert_windows_match(cache.get_windows(origin, ROWS), origin, short_window)
            state.hours.save_screened(hour)

            open_hours = TABLE.slice_hours(origin, origin + 2 * HOUR)
            run_steps(cache.load_hours(origin + HOUR))
            overlaid = cache.get_windows(origin + HOUR, ROWS, cache.build_overlay(open_hours))
            assert_windows_match(overlaid, origin + HOUR, short_window)
            empty_overlay = cache.build_overlay(open_hours.select_quantities(["rain"]))
            assert np.isnan(cache.get_observed(origin + HOUR, ROWS, 2, empty_overlay)).all()

            windows = cache.get_windows(origin, ROWS)
            assert_windows_match(windows, origin, short_window)
