"""How often a device's backtest refuses a model as clearly worse, for valid and for degraded models.

python benchmarks/update_margin.py --data DIRECTORY

Each trial is one sensor and a few days of a set's test period, which is the hardest case. The models are the
starter, and two that are trained briefly on the hours before, with different seeds.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR, parse_time
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import Model, load_model
from hazecast_edge.pipeline.backtesting import run_backtest
from hazecast_edge.quality.screening import screen_hours
from hazecast_edge.updates.verification.model_comparison import (
    MIN_SCORED_HOURS,
    compare_errors,
    score_forecasts,
)
from hazecast_trainer.readers import read_history
from hazecast_trainer.training import TrainingOptions, train_model

SETS = ("delhi", "madrid", "poland", "sds011")
DAY_COUNTS = (2, 5, 14)
TRIAL_COUNT = 8  # for each set
LEARNING_DAYS = 90


def generate_trials(table, test_from, generator):
    """Yield a table of one sensor, and the first origin."""
    for _ in range(TRIAL_COUNT):
        row = generator.integers(len(table.sensors))
        start = generator.integers(test_from, table.end - max(DAY_COUNTS) * DAY)
        start = table.start + table.get_hour_index(start) * HOUR
        sensor_table = replace(
            table, sensors=table.sensors[row : row + 1], values=table.values[row : row + 1]
        )
        yield sensor_table.slice_hours(start - LEARNING_DAYS * DAY, start + max(DAY_COUNTS) * DAY), start


def scale_forecasts(batches, factor):
    return [
        replace(each, curve=each.curve * factor, model_median=each.model_median * factor) for each in batches
    ]


def scale_errors(errors, factor):
    return errors._replace(daily_sums=errors.daily_sums * factor)


def list_pairs(forecasts, table):
    """Return (label, candidate, serving) for the forecasts of the two trained models and the starter."""
    forecasts = [[batch for batch in batches if batch.origin < table.end] for batches in forecasts]
    first, second, starter = (score_forecasts(batches, table) for batches in forecasts)
    if first.hour_count < MIN_SCORED_HOURS:
        return []
    return [
        ("another seed", first, second),
        ("another seed", second, first),
        ("another seed, errors +15%", scale_errors(first, 1.15), second),
        ("another seed, errors +15%", scale_errors(second, 1.15), first),
        ("trained against starter", first, starter),
        ("starter against trained", starter, first),
        ("3 times too high", score_forecasts(scale_forecasts(forecasts[0], 3), table), starter),
        ("always 0", score_forecasts(scale_forecasts(forecasts[0], 0), table), starter),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    bench = parser.parse_args().data / "bench"
    config, generator, verdicts = Config(), np.random.default_rng(0), defaultdict(list)
    for name in SETS:
        history = read_history([str(bench / f"{name}.csv.gz")], config)
        test_from = parse_time(json.loads((bench / "sets.json").read_text())[name]["test_from"], history.zone)
        options = [
            TrainingOptions(until=test_from, targets=("pm25",), budget=3, trials=1, jobs=1, seed=seed)
            for seed in (0, 1)
        ]
        models = [Model(train_model(history.raw, config, each).model_bytes) for each in options]
        forecasters = [Forecaster(model, UTC) for model in (*models, load_model("starter"))]
        for table, start in generate_trials(screen_hours(history.raw, config).table, test_from, generator):
            forecasts = [list(run_backtest(each, table, np.zeros(1, int), start)) for each in forecasters]
            for day_count in DAY_COUNTS:
                period = table.slice_hours(table.start, start + day_count * DAY)
                for label, candidate, serving in list_pairs(forecasts, period):
                    verdicts[label, day_count].append(compare_errors(candidate, serving).clearly_worse)
    for (label, day_count), refusals in sorted(verdicts.items()):
        print(f"{label:28}{day_count:3} days: {sum(refusals):3} of {len(refusals)} refused")


if __name__ == "__main__":
    main()
