"""Default `hazecast train` compared with LightGBM tuned by Optuna: test MAE and CPU time.

    python benchmarks/tuning.py --data DIRECTORY [SET ...]

The peer fits one L1 model for each lead, with 63 bins, on up to 80,000 rows. TPE tries 30 settings, the
defaults first, shared by all leads. A trial fits on the first four fifths of the rows and is scored on the
last, 96 hours later. The best is refitted on all. Only models for MAE are fitted, and rows are binned once.
Both sides run on one thread. Their times include reading the file and, for Hazecast, starting Python.
It takes about a quarter of an hour, less with fewer `--tuned-leads`. Needs benchmarks/requirements.txt.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import optuna
import pandas as pd
from process import run_python

LEADS = [1, 3, 6, 12, 24, 48, 72, 96]
ROWS, TRIALS = 80_000, 30
FIXED = {"objective": "l1", "max_bin": 63, "num_threads": 1, "verbose": -1, "feature_pre_filter": False}
DEFAULTS = {
    "num_iterations": 100,
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_data_in_leaf": 20,
    "feature_fraction": 1.0,
}


def suggest_parameters(trial):
    return {
        "num_iterations": trial.suggest_int("num_iterations", 50, 300, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 4, 128, log=True),
        "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 5, 500, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1),
    }


def read_samples(path):
    """Return the peer's inputs and its targets by lead, for each sensor and hour with a reading."""
    table = pd.read_csv(path)
    table["time"] = pd.to_datetime(table.time, utc=True)
    wide = table.pivot(index="time", columns="sensor").asfreq("h")
    inputs, targets = {}, {}
    for sensor in wide.columns.levels[1]:
        sensor_table = wide.xs(sensor, axis=1, level=1)
        means = [sensor_table.rolling(hours, min_periods=1).mean() for hours in (6, 24, 72)]
        shared = pd.DataFrame(
            {
                "site": wide.pm25.mean(axis=1),
                "hour": sensor_table.index.hour,
                "month": sensor_table.index.month,
            }
        )
        columns = pd.concat(
            [sensor_table, *means, *map(sensor_table.diff, (1, 3, 24)), shared], axis=1, ignore_index=True
        )
        inputs[sensor] = columns[sensor_table.pm25.notna()].astype(np.float32)
        targets[sensor] = pd.DataFrame({lead: sensor_table.pm25.shift(-lead) for lead in LEADS})[
            sensor_table.pm25.notna()
        ]
    return [pd.concat(parts, names=["sensor", "origin"]) for parts in (inputs, targets)]


def sample_before(inputs, targets, end):
    """Return a sample of the rows whose targets all precede `end`, in time order."""
    early = inputs[inputs.index.get_level_values("origin") < end - pd.Timedelta(hours=max(LEADS))]
    sample = early.sample(min(ROWS, len(early)), random_state=0).sort_index(level="origin")
    return sample, targets.loc[sample.index]


def build_datasets(inputs, targets, leads=LEADS):
    is_observed = {lead: targets[lead].notna() for lead in leads}
    return {
        lead: lightgbm.Dataset(inputs[rows].to_numpy(), targets[lead][rows], params=FIXED)
        for lead, rows in is_observed.items()
    }


def fit_and_predict(settings, training, inputs):
    predictions = {
        lead: lightgbm.train(FIXED | settings, rows).predict(inputs.to_numpy(), num_threads=1)
        for lead, rows in training.items()
    }
    return pd.DataFrame(predictions, inputs.index)


def compute_mae(forecasts, targets):
    return (forecasts - targets[forecasts.columns]).abs().mean().mean()


def tune_peer(inputs, targets, leads):
    split = inputs.index.get_level_values("origin")[len(inputs) * 4 // 5]
    training = build_datasets(*sample_before(inputs, targets, split), leads)
    is_validation = inputs.index.get_level_values("origin") >= split
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial(DEFAULTS)
    study.optimize(
        lambda trial: compute_mae(
            fit_and_predict(suggest_parameters(trial), training, inputs[is_validation]),
            targets[is_validation],
        ),
        TRIALS,
    )
    return study.best_params


def run_hazecast(*arguments):
    """Run a trainer command on one thread, and return its CPU seconds."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    return run_python("-m", "hazecast_trainer", *arguments, env=os.environ | threads).cpu_seconds


def forecast_with_hazecast(path, test_from, cells):
    with TemporaryDirectory() as directory:
        model, output_path = Path(directory, "model.onnx"), Path(directory, "forecasts.csv")
        seconds = run_hazecast(
            "train", path, "--target", "pm25", "--until", test_from, "--jobs", "1", "--out", model
        )
        run_hazecast("backtest", model, path, "--from", test_from, "--every", "25", "--out", output_path)
        forecasts = pd.read_csv(output_path, dtype={"sensor": cells.levels[0].dtype})
    forecasts["origin"] = pd.to_datetime(forecasts.origin, utc=True)
    return forecasts.pivot(index=["sensor", "origin"], columns="lead", values="p50")[LEADS].reindex(
        cells
    ), seconds


def compare_on_dataset(path, test_from, leads):
    started, start = time.process_time(), pd.Timestamp(test_from).tz_convert("UTC")
    inputs, targets = read_samples(path)
    origins = inputs.index.get_level_values("origin")
    is_test = origins.isin(pd.date_range(start, origins.max() - pd.Timedelta(hours=max(LEADS)), freq="25h"))
    past = sample_before(inputs, targets, start)
    best, training = tune_peer(*past, leads), build_datasets(*past)
    tuned = fit_and_predict(best, training, inputs[is_test])
    peer_seconds = time.process_time() - started

    untuned, truth = fit_and_predict(DEFAULTS, training, inputs[is_test]), targets[is_test]
    forecasts, hazecast_seconds = forecast_with_hazecast(path, test_from, truth.index)
    # Where screening left no forecast, Hazecast is scored as persistence.
    forecasts = forecasts.T.fillna(inputs[is_test][0]).T
    errors = [f"{compute_mae(candidate, truth):.2f}" for candidate in (forecasts, tuned, untuned)]
    return [
        *errors,
        f"{hazecast_seconds:.0f}",
        f"{peer_seconds:.0f}",
        f"{hazecast_seconds / peer_seconds:.2f}",
    ], best


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", default=["beijing", "delhi", "madrid"])
    parser.add_argument("--data", type=Path, required=True, help="the directory that contains bench/")
    parser.add_argument(
        "--tuned-leads", type=int, nargs="+", choices=LEADS, default=LEADS, help="the leads that a trial fits"
    )
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    bench = options.data / "bench"
    sets = json.loads((bench / "sets.json").read_text())
    print("| Set | MAE: Hazecast | tuned peer | untuned peer | CPU s: Hazecast | tuned peer | Ratio |")
    for name in options.sets:
        cells, best = compare_on_dataset(
            bench / f"{name}.csv.gz", sets[name]["test_from"], options.tuned_leads
        )
        print("|", " | ".join([name, *cells]), "|", flush=True)
        print(name, "peer's settings:", best, file=sys.stderr)


if __name__ == "__main__":
    main()
