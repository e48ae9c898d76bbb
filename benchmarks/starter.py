"""The starter's accuracy, and its behaviour with bad outlooks and in smoke.

    python benchmarks/starter.py --data DIRECTORY [--model FILE] [TABLE ...]

Prints the starter's tables of docs/benchmarks.md. DIRECTORY holds bench/ and real/.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import LEADS, ORIGIN_STEP, print_table, read_test_starts

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.pipeline.table_replay import TableWindows, predict_origins
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.evaluation.backtest import run_backtest
from hazecast_trainer.readers import read_history, read_outlooks

SIMULATED_SETS = ("beijing", "shanghai", "guangzhou")


class Dataset:
    def __init__(self, directory, name):
        self.name, self.start = name, read_test_starts(directory)[name]
        self.history, self.peers = (
            read_history([directory / f"{name}.csv.gz"], Config()),
            directory / "peers.csv",
        )
        self.table = screen_hours(self.history.raw, Config()).table
        self.groups = assign_groups(self.table.sensors, Config())
        self.hours = np.arange(
            self.table.get_hour_index(self.start), self.table.length - LEADS[-1], ORIGIN_STEP
        )
        self.read_outlooks = cache(lambda: read_outlooks(directory / f"{name}-outlook.csv.gz", Config()))

    def get_peer_mae(self, target="pm25", peer=None):
        """Return the MAE of `peer`, or of the best one."""
        rows = pl.read_csv(self.peers).filter(set=self.name if target == "pm25" else f"{self.name}/{target}")
        return (rows.filter(peer=peer) if peer else rows).group_by("peer").agg(pl.mean("mae"))["mae"].min()

    def create_persistence(self, target):
        """Return curves [sensor, origin, lead, output] that stand where the model gives no forecast."""
        return np.tile(self.history.raw.get_column(target)[:, self.hours, None, None], (1, 1, len(LEADS), 4))

    def run_backtest(self, model, outlooks, target="pm25"):
        curves = self.create_persistence(target)
        for batch in run_backtest(
            model, self.history, Config(), self.start, outlooks, ORIGIN_STEP, target=target
        ):
            if (index := (batch.origin - self.start) // (ORIGIN_STEP * HOUR)) < len(self.hours):
                curves[[*map(self.table.sensors.index, batch.sensors)], index] = batch.curve[:, LEADS - 1]
        return curves

    def predict(self, model, outlooks, day_count=None):
        """Return unadapted curves, from all earlier data or from only `day_count` days of it."""
        curves, table = self.create_persistence("pm25"), self.table.select_quantities(["pm25"])
        sensors, origins = np.nonzero(~np.isnan(table.values[:, self.hours, 0]))
        for rows in [origins == origin for origin in np.unique(origins)] if day_count else [slice(None)]:
            hours, known, issues = self.hours[origins[rows]], table, outlooks
            if day_count:
                end = table.start + (int(hours[0]) + 1) * HOUR
                known, hours = table.slice_hours(end - day_count * DAY, end), 0 * hours + day_count * 24 - 1
                issues = [outlook for outlook in outlooks if known.start <= outlook.issued < end]
            windows = TableWindows(known, self.groups, model.info, "pm25")
            predicted = predict_origins(model, windows, issues, sensors[rows], hours)
            curves[sensors[rows], origins[rows]] = predicted[:, LEADS - 1]
        return curves

    def score(self, curves, target="pm25"):
        """Return the MAE at each lead, and the coverage of p10-p90."""
        observed = self.history.raw.get_column(target)[:, self.hours[:, None] + LEADS]
        errors = np.abs(curves[..., 2] - observed)
        is_covered = (curves[..., 1] <= observed) & (observed <= curves[..., 3])
        return np.nanmean(errors, axis=(0, 1), dtype=float), is_covered[~np.isnan(errors)].mean()


def print_accuracy(title, datasets, model, has_outlook, target="pm25", peer=None):
    rows = []
    for dataset in datasets:
        curves = dataset.run_backtest(model, dataset.read_outlooks() if has_outlook else (), target)
        errors, coverage = dataset.score(curves, target)
        ratio = errors.mean() / dataset.get_peer_mae(target, peer)
        rows.append([dataset.name, errors.mean(), ratio, f"{coverage:.1%}"])
    print_table(title, ["Set", "MAE", f"To {peer or 'best peer'}", "Coverage"], rows, (2,))


def print_short_history(datasets, model):
    maes = [
        dataset.score(dataset.predict(model, dataset.read_outlooks(), 28))[0].mean() for dataset in datasets
    ]
    rows = [
        [dataset.name, mae, mae / dataset.get_peer_mae()] for dataset, mae in zip(datasets, maes, strict=True)
    ]
    print_table("Simulated outlooks, 28 days of readings", ["Set", "MAE", "To best peer"], rows, (2,))


def print_bad_outlooks(datasets, model):
    """Compare outlooks that end after 36 hours, and sources that know nothing, with history alone."""
    rng, rows = np.random.default_rng(0), []
    for dataset in datasets:
        outlooks = dataset.read_outlooks()
        short = [replace(issue, times=issue.times[:36], values=issue.values[:36]) for issue in outlooks]
        pool = np.concatenate([issue.values for issue in outlooks])
        noise = [replace(issue, values=rng.choice(pool, len(issue.times))) for issue in outlooks]
        starts = rng.integers(len(pool) - 200, size=len(outlooks))
        shuffled = [
            replace(issue, values=pool[start : start + len(issue.times)])
            for issue, start in zip(outlooks, starts, strict=True)
        ]
        base, past_end, *useless = (
            dataset.score(dataset.predict(model, issues))[0] for issues in ((), short, noise, shuffled)
        )
        late = LEADS > 36
        ratios = [
            past_end[late].mean() / base[late].mean(),
            *(errors.mean() / base.mean() for errors in useless),
        ]
        rows.append([dataset.name, *ratios])
    headers = ["Set", "Past the outlook's end", "White noise", "Other days' weather"]
    print_table("MAE with a bad outlook, to history alone", headers, rows, (1, 2, 3))


def print_smoke(datasets, model):
    """Add four days of simulated smoke to one sensor, and score six leads from each of its hours."""
    rng, rows = np.random.default_rng(0), []
    for dataset in datasets:
        ratios = []
        for level, fluctuation in ((150, 0.05), (150, 0.3), (800, 0.05), (800, 0.3)):
            errors = np.zeros(2)
            for start in dataset.table.start + HOUR * rng.choice(dataset.hours, 4):
                table = dataset.table.slice_hours(start - 40 * DAY, start + 4 * DAY).select_quantities(
                    ["pm25"]
                )
                table = replace(table, sensors=table.sensors[:1], values=table.values[:1].copy())
                series, hours = table.values[0, :, 0], np.arange(40 * 24, 44 * 24 - 6)
                drift = np.convolve(rng.normal(size=96 + 47), 0.92 ** np.arange(48) * 0.39, "valid")
                series[40 * 24 :] = np.nan_to_num(series[40 * 24 :]) + level * np.exp(fluctuation * drift)
                windows = TableWindows(table, np.zeros(1, int), model.info, "pm25")
                median = predict_origins(model, windows, (), 0 * hours, hours)[:, :6, 2]
                observed = series[hours[:, None] + np.arange(1, 7)]
                errors += np.abs(median - observed).sum(), np.abs(series[hours, None] - observed).sum()
            ratios.append(errors[0] / errors[1])
        rows.append([dataset.name, *ratios])
    headers = ["Set", "150 µg/m³, steady", "Fluctuating", "800 µg/m³, steady", "Fluctuating"]
    print_table("MAE in simulated smoke, to persistence", headers, rows, (1, 2, 3, 4))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="by default, all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    model, load_dataset = load_model(options.model), cache(Dataset)

    def load(group, names=None):
        return [
            load_dataset(options.data / group, name)
            for name in names or read_test_starts(options.data / group)
        ]

    tables = {
        "real": lambda: print_accuracy("Real outlooks", load("real"), model, True),
        "simulated": lambda: print_accuracy("Simulated outlooks", load("bench", SIMULATED_SETS), model, True),
        "short": lambda: print_short_history(load("bench", SIMULATED_SETS), model),
        "history": lambda: print_accuracy("No outlook", load("bench"), model, False, peer="chronos-2"),
        "bad": lambda: print_bad_outlooks(load("real"), model),
        "smoke": lambda: print_smoke(load("bench", ("madrid", "sds011", "shanghai")), model),
    }
    for target in ("pm10", "no2", "o3"):
        tables[target] = lambda target=target: print_accuracy(target, load("real"), model, True, target)
    for name in options.tables or tables:
        tables[name]()


if __name__ == "__main__":
    main()
