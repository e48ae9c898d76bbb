"""Tomorrow's overall index in Beijing, issued at noon, beside persistence and a forecast of PM2.5 alone.

    python benchmarks/overall_index.py --data DIRECTORY [--model FILE]

DIRECTORY holds bench/. Only the noon origins are predicted, so intervals are not adapted and there is no
fallback. The starter learns from one year before the test period, and from the test period as it passes.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
from accuracy import print_table, read_test_starts

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.config.loader import load_config
from hazecast_edge.data.forecasts import TARGETS, ForecastSet
from hazecast_edge.data.times import DAY
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.pipeline.table_replay import TableWindows, iter_predictions
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.evaluation.daily_scores import NOON_ORIGIN_HOUR
from hazecast_trainer.evaluation.frames import to_index_frame
from hazecast_trainer.evaluation.index_table import iter_index_rows
from hazecast_trainer.evaluation.verification import verify_forecasts
from hazecast_trainer.readers import read_history, read_outlooks

CONFIG = load_config(None, timezone="Asia/Shanghai", answers__standard="cn-2012")
STANDARD = STANDARDS[CONFIG.answers.standard]
LEARNING_PERIOD = 365 * DAY


def forecast_noons(model_name, table, outlooks, start, target):
    """Return a batch for each noon from `start` on."""
    model = load_model(model_name)
    windows = TableWindows(table, assign_groups(table.sensors, CONFIG), model.info, target)
    forecaster, times = Forecaster(model, CONFIG.zone, target=target), table.hours.tolist()
    origins = [
        (hour, windows.find_observed_sensors(hour))
        for hour, time in enumerate(times)
        if time >= start and datetime.fromtimestamp(time, CONFIG.zone).hour == NOON_ORIGIN_HOUR
    ]
    predictions = iter_predictions(model, windows, outlooks, origins)
    return [
        forecaster.build_batch(
            [table.sensors[row] for row in rows],
            times[hour],
            windows.history[rows, hour],
            prediction,
            create_adaptation_state(len(rows)),
        )
        for (hour, rows), prediction in zip(origins, predictions, strict=True)
        if len(rows)
    ]


def build_index_frame(batches):
    by_origin = groupby(sorted(batches, key=attrgetter("origin")), attrgetter("origin"))
    sets = (ForecastSet.from_batches(group) for _, group in by_origin)
    rows = chain.from_iterable(iter_index_rows(forecasts, STANDARD, CONFIG.zone) for forecasts in sets)
    return to_index_frame(rows, CONFIG.zone)


def print_scores(title, batches_by_target, history):
    overall, pm25_only = map(
        build_index_frame, (chain(*batches_by_target.values()), batches_by_target["pm25"])
    )
    (comparison,) = verify_forecasts(overall, history, CONFIG, others={"pm25": pm25_only}).comparisons
    rows = []
    for (season,), scores in comparison.scores.group_by("season", maintain_order=True):
        by_name = scores.rows_by_key("forecaster", named=True, unique=True)
        forecasters = [by_name[name] for name in ("forecast", "pm25", "persistence")]
        errors = np.array([row["mae"] for row in forecasters])
        rates = (
            " / ".join(f"{row[name]:.0%}" for row in forecasters)
            for name in ("category_hits", "pollutant_hits")
        )
        mae = " / ".join(f"{error:.1f}" for error in errors)
        rows.append([season, f"{forecasters[0]['cells']:,}", mae, f"{errors[0] / errors[2]:.3f}", *rates])
    print_table(
        title, ["Season", "Station-days", "MAE", "To persistence", "Category", "Dominant pollutant"], rows
    )
    skill = comparison.skill["persistence"]
    print(
        f"95% interval of the ratio to persistence: {1 - skill.high:.3f} to {1 - skill.low:.3f}", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()
    directory = arguments.data / "bench"
    history, start = (
        read_history([directory / "beijing.csv.gz"], CONFIG),
        read_test_starts(directory)["beijing"],
    )
    history = replace(history, raw=history.raw.slice_hours(start - LEARNING_PERIOD, history.raw.end))
    table = screen_hours(history.raw, CONFIG).table
    issues = [
        issue
        for issue in read_outlooks(directory / "beijing-outlook.csv.gz", CONFIG)
        if issue.issued >= table.start
    ]
    print("Each cell: all six pollutants / PM2.5 alone / persistence")
    with ProcessPoolExecutor() as pool:
        for title, outlooks in (("History alone", []), ("Simulated outlook", issues)):
            futures = {
                target: pool.submit(forecast_noons, arguments.model, table, outlooks, start, target)
                for target in TARGETS
            }
            print_scores(title, {target: future.result() for target, future in futures.items()}, history)
