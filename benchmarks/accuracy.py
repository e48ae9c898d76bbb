"""Accuracy of trained models on the public sets' test periods, compared with peer forecasters.

    python benchmarks/accuracy.py --data DIRECTORY [--work DIRECTORY] [--unadapted] [TABLE[/SET] ...]

Prints the trained-model tables of docs/benchmarks.md. DIRECTORY holds bench/ and real/, whose peers.csv have
the peers' scores. With --work, each set's model and scores are kept, and a second run resumes.
"""

import argparse
import json
import os
import sys
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
from process import run_python

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, format_time, parse_time
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.pipeline.table_replay import TableWindows, predict_origins
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.evaluation.backtest import run_backtest
from hazecast_trainer.readers import read_history, read_outlooks

LEADS = np.array([1, 3, 6, 12, 24, 48, 72, 96])
ORIGIN_STEP = 25  # hours between origins; not 24, so that origins cover every hour of the day
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


class TableSpec(NamedTuple):
    title: str
    group: str  # the sets' directory
    has_outlook: bool
    target: str = "pm25"
    trains_all_targets: bool = False


TABLES = {
    "real": TableSpec("Real outlooks", "real", True),
    "simulated": TableSpec("Simulated outlooks", "bench", True),
    "history": TableSpec("History alone", "bench", False),
    **{name: TableSpec(f"Real outlooks, {name}", "real", True, name) for name in ("pm10", "no2", "o3")},
    "default": TableSpec("History alone, every pollutant trained", "bench", False, trains_all_targets=True),
}


def read_test_starts(directory):
    sets = json.loads((directory / "sets.json").read_text())
    return {name: parse_time(entry["test_from"], UTC) for name, entry in sets.items()}


def train_model(directory, name, spec, model_path):
    """Run `hazecast train` on one thread, unless an earlier run did, and return its cost."""
    if not (cost_path := model_path.with_suffix(".cost.json")).exists():
        arguments = ["train", directory / f"{name}.csv.gz", "--jobs", 1, "--out", model_path]
        arguments += ["--until", format_time(read_test_starts(directory)[name])]
        arguments += ["--outlook", directory / f"{name}-outlook.csv.gz"] * spec.has_outlook
        arguments += ["--target", spec.target] * (not spec.trains_all_targets)
        usage = run_python("-m", "hazecast_trainer", *arguments, env=os.environ | ONE_THREAD)
        model_path.with_suffix(".txt").write_text(usage.output)
        cost = {"seconds": usage.cpu_seconds, "megabytes": usage.peak_megabytes}
        cost_path.write_text(json.dumps(cost | {"bytes": model_path.stat().st_size}))
    return json.loads(cost_path.read_text())


def score_model(directory, name, spec, model, is_adapted):
    """Return means over `LEADS`, where origin and target were observed. A missing forecast is persistence."""
    history, start = read_history([directory / f"{name}.csv.gz"], Config()), read_test_starts(directory)[name]
    outlooks = read_outlooks(directory / f"{name}-outlook.csv.gz", Config()) if spec.has_outlook else []
    raw, values = history.raw, history.raw.get_column(spec.target)
    hours = np.arange(raw.get_hour_index(start), raw.length - LEADS[-1], ORIGIN_STEP)
    curves = np.tile(values[:, hours, None, None], (1, 1, len(LEADS), 4))
    if is_adapted:
        for batch in run_backtest(model, history, Config(), start, outlooks, ORIGIN_STEP, target=spec.target):
            if (index := (batch.origin - start) // (ORIGIN_STEP * HOUR)) < len(hours):
                curves[[*map(raw.sensors.index, batch.sensors)], index] = batch.curve[:, LEADS - 1]
    else:
        table = screen_hours(raw, Config()).table
        sensors, indices = np.nonzero(~np.isnan(table.get_column(spec.target)[:, hours]))
        windows = TableWindows(table, assign_groups(table.sensors, Config()), model.info, spec.target)
        predicted = predict_origins(model, windows, outlooks, sensors, hours[indices])
        curves[sensors, indices] = predicted[:, LEADS - 1]
    mean, low, median, high = np.moveaxis(values[:, hours[:, None] + LEADS, None] - curves, -1, 0)
    is_covered = np.where(np.isnan(median), np.nan, (low >= 0) & (high <= 0))
    mae, mse, coverage = np.nanmean([abs(median), mean**2, is_covered], axis=(1, 2), dtype=float)
    return {"mae": mae.mean(), "rmse": np.sqrt(mse).mean(), "coverage": coverage.mean()}


def get_best_peer_score(directory, name, spec, metric):
    """Return the lowest score among the peers that had no more inputs than `spec` gives."""
    peers = pl.read_csv(directory / "peers.csv").filter(
        set=name if spec.target == "pm25" else f"{name}/{spec.target}"
    )
    if not spec.has_outlook:
        peers = peers.filter(~pl.col("peer").str.ends_with("+outlook"))
    return peers.group_by("peer").agg(pl.mean(metric))[metric].min()


def measure_set(directory, name, table_name, work_directory, is_adapted):
    """Return one row of a table."""
    spec, model_path = TABLES[table_name], work_directory / f"{table_name}-{name}.onnx"
    cost = train_model(directory, name, spec, model_path)
    if not (path := model_path.with_suffix(".adapted.json" if is_adapted else ".unadapted.json")).exists():
        path.write_text(
            json.dumps(score_model(directory, name, spec, load_model(str(model_path)), is_adapted))
        )
    scores, row = json.loads(path.read_text()), [name]
    for metric in ("mae", "rmse"):
        row += [scores[metric], scores[metric] / get_best_peer_score(directory, name, spec, metric)]
    costs = cost["seconds"], cost["megabytes"], cost["bytes"] / 1000
    return [*row, f"{scores['coverage']:.1%}", *(f"{value:.0f}" for value in costs)]


def list_sets(directory, spec):
    if spec.trains_all_targets:
        return ["beijing"]  # the only one of its group with six pollutants
    names = read_test_starts(directory)
    return [name for name in names if not spec.has_outlook or (directory / f"{name}-outlook.csv.gz").exists()]


def print_table(title, headers, rows, ratios=()):
    """Print a Markdown table, with a geometric mean of the columns whose indices are in `ratios`."""
    means = [
        np.exp(np.mean([np.log(row[index]) for row in rows])) if index in ratios else ""
        for index in range(len(headers))
    ]
    rows = [*rows, ["Geometric mean", *means[1:]]] if ratios else rows

    def format_cell(cell, column):
        return cell if isinstance(cell, str) else f"{cell:.{3 if column in ratios else 2}f}"

    lines = [
        headers,
        ["---", *["--:"] * (len(headers) - 1)],
        *(map(format_cell, row, range(len(row)), strict=True) for row in rows),
    ]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE[/SET]", help=f"of {', '.join(TABLES)}; by default, all"
    )
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory that contains bench/ and real/"
    )
    parser.add_argument(
        "--work", type=Path, help="keeps the models and scores; empty it when the code changes"
    )
    parser.add_argument(
        "--unadapted",
        action="store_true",
        help="score the model's own output, without the device's hourly adaptation; several times faster",
    )
    options = parser.parse_args()
    headers = [
        "Set",
        "MAE",
        "To best peer",
        "RMSE",
        "To best peer",
        "Coverage",
        "Training, CPU s",
        "MB",
        "KB",
    ]
    with TemporaryDirectory() as temporary:
        (work_directory := options.work or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for argument in options.tables or TABLES:
            table_name, _, set_name = argument.partition("/")
            spec, rows = TABLES[table_name], []
            directory = options.data / spec.group
            for name in [set_name] if set_name else list_sets(directory, spec):
                rows.append(measure_set(directory, name, table_name, work_directory, not options.unadapted))
                print(table_name, *rows[-1], file=sys.stderr, flush=True)
            print_table(spec.title, headers, rows, (2, 4))


if __name__ == "__main__":
    main()
