"""Read ten million CSV rows into an hourly table, compared with pandas' `read_csv` and `resample`.

    python benchmarks/history.py [--rows N] [--shape network|logger|long]

Each reader runs in a fresh process, timed after its imports. The data is simulated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPES = {
    "network": "20 sensors, a reading a minute, three quantities",
    "logger": "one sensor, a reading a second, three quantities",
    "long": "20 sensors, a row for each value, sorted by sensor",
}
START = 1_600_000_200 // 3600 * 3600


def write_csv(path: Path, shape: str, rows: int) -> None:
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, rows, 500_000):
            indices = np.arange(first, min(first + 500_000, rows))
            rows_per_sensor = -(-rows // 20)
            seconds, sensors = {
                "network": (indices // 20 * 60 + rng.integers(0, 60, len(indices)), indices % 20),
                "logger": (indices, None),
                "long": (indices % rows_per_sensor // 2 * 60, indices // rows_per_sensor),
            }[shape]
            columns = {"time": pl.from_epoch(pl.Series(START + seconds)).dt.strftime("%Y-%m-%dT%H:%M:%SZ")}
            if sensors is not None:
                columns["sensor"] = "site-" + pl.Series(sensors).cast(pl.String)
            if shape == "long":
                columns["parameter"] = pl.Series(["pm25", "pm10"]).gather(indices % 2)
                columns["value"] = rng.gamma(2, 9, len(indices)).round(1)
            else:
                columns["pm25"] = rng.gamma(2, 9, len(indices)).round(1)
                columns["temperature"] = rng.normal(12, 6, len(indices)).round(1)
                columns["humidity"] = rng.uniform(20, 95, len(indices)).round(1)
            pl.DataFrame(columns).write_csv(file, include_header=not first)


def make_hazecast_reader():
    import numpy as np

    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import read_history

    def read_pm25(path, _shape):
        pm25 = read_history([path], Config()).raw.get_column("pm25")
        return pm25[~np.isnan(pm25)]

    return read_pm25


def make_pandas_reader():
    import pandas as pd

    def read_pm25(path, shape):
        frame = pd.read_csv(path, parse_dates=["time"], date_format="ISO8601", index_col="time")
        if shape == "long":
            means = frame.groupby(["parameter", "sensor"])["value"].resample("h").mean()
        else:
            means = (frame if shape == "logger" else frame.groupby("sensor")).resample("h").mean()
        return means["pm25"].dropna().to_numpy()

    return read_pm25


READERS = {"hazecast": make_hazecast_reader, "pandas": make_pandas_reader}


def measure_reader(reader: str, path: str, shape: str) -> None:
    read_pm25 = READERS[reader]()
    wall, cpu = time.perf_counter(), time.process_time()
    pm25 = read_pm25(path, shape)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # ru_maxrss would start from the parent's size.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
    print(
        json.dumps({"wall": wall, "cpu": cpu, "peak": peak, "hours": len(pm25), "mean": float(pm25.mean())})
    )


def compare_readers(shape: str, rows: int, repeats: int) -> None:
    runs = {reader: [] for reader in READERS}
    with tempfile.TemporaryDirectory() as directory:
        write_csv(path := Path(directory) / "readings.csv", shape, rows)
        print(f"\n{shape}: {SHAPES[shape]}; {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB")
        for _ in range(repeats):
            for reader, results in runs.items():
                command = [sys.executable, __file__, "--measure", reader, str(path), shape]
                results.append(json.loads(subprocess.check_output(command)))
    hazecast_result, pandas_result = (
        min(results, key=lambda result: result["cpu"]) for results in runs.values()
    )
    if (
        hazecast_result["hours"] != pandas_result["hours"]
        or abs(hazecast_result["mean"] - pandas_result["mean"]) > 0.01
    ):
        sys.exit(f"The tables differ: {hazecast_result} and {pandas_result}")
    print(f"{'':10}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    for name, result in zip(READERS, (hazecast_result, pandas_result), strict=True):
        print(f"{name:10}{result['wall']:8.2f}{result['cpu']:8.2f}{result['peak']:9.0f}")
    print(
        f"{'ratio':10}{hazecast_result['wall'] / pandas_result['wall']:8.2f}"
        f"{hazecast_result['cpu'] / pandas_result['cpu']:8.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run of each reader counts")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_reader(*options.measure)
    else:
        for name in options.shape or SHAPES:
            compare_readers(name, options.rows, options.repeats)
