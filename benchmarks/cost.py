"""CPU time and memory of a 96-hour forecast, compared with Chronos-2 and mlforecast.

    python benchmarks/cost.py --data DIRECTORY [--model FILE] [FORECASTER ...]

Each forecaster runs in a separate process, on one thread, and forecasts the twelve sensors of `beijing` in
one call, from hourly values in memory. Hazecast's includes the neighbours' medians, the model's inputs, the
intervals' adjustment and the daily means. Needs benchmarks/requirements.txt.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

UNTIL = "2016-03-01T00:00+08:00"
HOURS = 3000  # of history given to each forecaster
OUTLOOK_QUANTITIES = ("temperature", "dew_point", "pressure", "rain", "wind_speed", "wind_direction")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def build_hazecast(values, model, has_outlook=False):
    """Return the forecast function for ascending hours. Its time includes the starter's daily learning."""
    from hazecast_edge.data.hourly_table import HourlyTable
    from hazecast_edge.inference.adaptation import create_adaptation_state
    from hazecast_edge.inference.forecaster import Forecaster
    from hazecast_edge.inference.model_file import load_model
    from hazecast_edge.inference.predictor import Prediction, Predictor
    from hazecast_edge.pipeline.table_replay import TableWindows, WeatherReplay
    from hazecast_trainer.demo.simulation import simulate_site

    forecaster, site = Forecaster(load_model(model), UTC), simulate_site(days=HOURS // 24, sensor_count=1)
    metadata, rows = forecaster.model.info, np.arange(len(values))
    names, adaptation = [*map(str, rows)], create_adaptation_state(len(rows))
    table = HourlyTable(
        site.table.start, tuple(names), metadata.channels, values[..., : len(metadata.channels)]
    )
    windows = TableWindows(table, 0 * rows, metadata, "pm25")
    predictor, replay = (
        Predictor(forecaster.model, "pm25", windows),
        WeatherReplay(site.outlooks * has_outlook, 0),
    )

    def forecast(end):
        origin = table.start + (end - 1) * 3600
        record, inputs = replay.advance_to(origin), windows.get_windows(rows, np.full(len(rows), end - 1))
        predictor.learn_until(origin, record)
        weather = predictor.get_weather(origin, record)
        prediction = Prediction(predictor.predict(inputs, [weather]), weather.issued)
        return forecaster.build_batch(names, origin, inputs.history, prediction, adaptation).curve

    return forecast


def build_chronos(values, precision, has_outlook=False):
    """Return Chronos-2's forecast function. bfloat16 is faster only on a CPU with instructions for it."""
    import torch
    from chronos import Chronos2Pipeline

    from hazecast_trainer.demo.simulation import simulate_site

    torch.set_num_threads(1)
    pipeline = Chronos2Pipeline.from_pretrained(
        "amazon/chronos-2", device_map="cpu", dtype=getattr(torch, precision)
    )
    # The weather's values do not affect the cost, so the simulated observations stand in for the outlook.
    table = simulate_site(days=HOURS // 24 + 4, sensor_count=1).table
    weather = {name: table.get_column(name)[0] for name in OUTLOOK_QUANTITIES * has_outlook}

    def forecast(end):
        inputs = {
            "target": values[:, end - 1024 : end, 0],
            "past_covariates": {name: column[end - 1024 : end] for name, column in weather.items()},
            "future_covariates": {name: column[end : end + 96] for name, column in weather.items()},
        }
        return pipeline.predict([inputs], 96)[0]

    return forecast


def build_mlforecast(values, _):
    import pandas as pd
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean

    wide = pd.DataFrame(values[..., 0].T, pd.date_range("2016", periods=HOURS, freq="h", name="ds"))
    table = wide.ffill().bfill().reset_index().melt("ds", var_name="unique_id", value_name="y")
    model = MLForecast(
        LGBMRegressor(verbosity=-1, n_jobs=1),
        freq="h",
        lags=[1, 2, 3, 6, 12, 24, 48, 168],
        lag_transforms={1: [RollingMean(hours) for hours in (6, 24, 168)]},
        date_features=["hour", "month", "dayofweek"],
    ).fit(table.astype({"unique_id": int}))
    return lambda _: model.predict(96)


# Each forecaster's builder, which takes the values and the trained model's path, and its number of calls.
FORECASTERS = {
    "starter": (lambda values, _: build_hazecast(values, "starter"), 500),
    "starter+outlook": (lambda values, _: build_hazecast(values, "starter", has_outlook=True), 500),
    "trained": (build_hazecast, 500),
    "chronos-2": (lambda values, _: build_chronos(values, "float32"), 3),
    "chronos-2+outlook": (lambda values, _: build_chronos(values, "float32", has_outlook=True), 3),
    "chronos-2-bfloat16": (lambda values, _: build_chronos(values, "bfloat16"), 3),
    "mlforecast": (build_mlforecast, 5),
}


def measure_forecaster(name, values_file, model):
    values = np.load(values_file)
    build, call_count = FORECASTERS[name]
    forecast, times = build(values, model), []
    for end in range(HOURS - call_count - 1, HOURS):
        started = time.process_time()
        forecast(end)
        times.append(time.process_time() - started)
    # getrusage would report the parent's peak too, which a child inherits.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(json.dumps([statistics.mean(times[1:]) / len(values), peak / 1024]))


def format_cost_table(data, names, model=None):
    """Return the costs as a Markdown table. Without `model`, train one on `beijing`."""
    from hazecast_edge.config.site import Config
    from hazecast_edge.data.times import HOUR, parse_time
    from hazecast_edge.inference.model_file import load_model
    from hazecast_trainer.readers import read_history
    from hazecast_trainer.training import TrainingOptions, train_model

    raw, until = read_history([str(data / "bench/beijing.csv.gz")], Config()).raw, parse_time(UNTIL, UTC)
    with TemporaryDirectory() as directory:
        values = Path(directory, "values.npy")
        if model is None:
            model = Path(directory, "model.onnx")
            model.write_bytes(train_model(raw, Config(), TrainingOptions(until=until)).model_bytes)
        channels = load_model(str(model)).info.channels
        np.save(values, raw.slice_hours(until, until + HOURS * HOUR).select_quantities(channels).values)
        results = {name: _measure_in_subprocess(name, values, model) for name in names}
    reference_seconds = next(iter(results.values()))[0]
    rows = [
        f"| `{label}` | {seconds * 1e6:,.0f} | {seconds / reference_seconds:,.1f} | {memory:,.0f} |"
        for label, (seconds, memory) in results.items()
    ]
    header = "| Forecaster | CPU a forecast, µs | Times the first | Peak memory, MB |\n|---|--:|--:|--:|"
    return "\n".join([header, *rows])


def _measure_in_subprocess(*arguments):
    command = [sys.executable, __file__, "--measure", *map(str, arguments)]
    output = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--data", type=Path, help="the directory that contains bench/")
    mode.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, help="a model of beijing, to save training one")
    parser.add_argument("names", nargs="*", choices=FORECASTERS, metavar="FORECASTER", help="by default, all")
    options = parser.parse_args()
    measure_forecaster(*options.measure) if options.measure else print(
        format_cost_table(options.data, options.names or FORECASTERS, options.model)
    )
