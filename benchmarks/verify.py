"""`hazecast verify` compared with a baseline pandas script, on simulated forecasts.

    python benchmarks/verify.py [--sensors 12] [--days 365]

The script gives hourly scores by lead and sensor only: no climatology, daily scores or intervals.
"""

import argparse
import tempfile
from pathlib import Path

from process import run_command, run_python, write_simulation

# Scoring costs the same for any values, and a backtest would take ten times as long as the measurement.
FORECAST_SCRIPT = """
import sys
import polars as pl

hours = pl.read_csv(sys.argv[1]).drop_nulls("pm25")
origins = hours.filter(pl.col("time").rank("dense") % int(sys.argv[2]) == 0)
rows = origins.join(pl.select(lead=pl.int_range(1, 97)), how="cross")
median = 20 + (pl.col("pm25") - 20) * 0.98 ** pl.col("lead")
values = {"mean": 1.1 * median, "p10": 0.5 * median, "p50": median, "p90": 2 * median}
rows = rows.select("sensor", pl.col("time").alias("origin"), "lead", **values)
rows.write_csv(sys.argv[3], float_precision=3)
"""
BASELINE_SCRIPT = """
import sys
import pandas as pd

forecasts = pd.read_csv(sys.argv[1])
hours = pd.read_csv(sys.argv[2], usecols=["time", "sensor", "pm25"]).dropna()
hours["time"] = pd.to_datetime(hours.time, utc=True)
forecasts["origin"] = pd.to_datetime(forecasts.origin, utc=True)
forecasts["time"] = forecasts.origin + pd.to_timedelta(forecasts.lead, unit="h")
cells = forecasts.merge(hours).merge(hours.rename(columns={"time": "origin", "pm25": "last"}))
scores = pd.DataFrame({
    "mae": (cells.p50 - cells.pm25).abs(),
    "persistence": (cells["last"] - cells.pm25).abs(),
    "mse": (cells["mean"] - cells.pm25) ** 2,
    "bias": cells["mean"] - cells.pm25,
    "coverage": cells.pm25.between(cells.p10, cells.p90),
})
print(scores.groupby(cells.lead).mean(), scores.groupby(cells.sensor).mean())
print("All", round(scores.mae.mean(), 2))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=12)
    parser.add_argument("--days", type=int, default=365)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        hours, forecasts = Path(directory, "hours.csv"), Path(directory, "forecasts.csv")
        write_simulation(hours, options.days, options.sensors, "pm25")
        print(f"{'every':>6} {'MB of CSV':>10} {'':16} {'MAE':>6} {'CPU s':>7} {'peak MB':>8}")
        for every in (10, 1):
            run_python("-c", FORECAST_SCRIPT, hours, every, forecasts)
            for name, (output, seconds, memory) in (
                ("hazecast verify", run_command("hazecast", "verify", forecasts, hours)),
                ("pandas script", run_python("-c", BASELINE_SCRIPT, forecasts, hours)),
            ):
                mae = next(line.split()[1] for line in output.splitlines() if line.startswith("All"))
                megabytes = forecasts.stat().st_size / 1e6
                print(f"{every:6} {megabytes:10.0f} {name:16} {mae:>6} {seconds:7.1f} {memory:8.0f}")


if __name__ == "__main__":
    main()
