"""CPU time and memory of the commands whose cost grows with their input.

    python -m benchmarks.commands [SENSORSxDAYS | HOURLY_TABLE ...] [--only NAME ...] [--skip NAME ...]

A size is simulated. Backtests cover the last 30 days, with an origin every six hours, and the state holds as
many forecasts. `train` fits PM2.5 on the days before them. A real Mosquitto runs with no device connected.
"""

import argparse
import os
import re
import subprocess
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.process import run_command, run_python, write_simulation
from tests.support.servers import Mosquitto

BACKTEST_DAYS = 30
API_IMPORT = "import hazecast_trainer as hc; history = hc.read_history('hours.csv')"
COMMANDS = {
    "inspect": "hazecast inspect hours.csv",
    "inspect --out": "hazecast inspect hours.csv --out screened.csv",
    "inspect --repair": "hazecast inspect hours.csv --repair --out filled.csv",
    "calibrate": "hazecast calibrate hours.csv --reference {sensor}",
    "train": "hazecast train hours.csv --target pm25 --until {start} --out model.onnx",
    "retrain": "hazecast retrain hours.csv --key keys/signing.key --broker {url} --no-wait",
    **{
        f"compare {kind}": f"hazecast compare {kind} hours.csv"
        for kind in ("imputers", "selectors", "models", "tuners", "index")
    },
    "demo": "hazecast demo hours.csv --seconds 10",
    "replay": "hazecast replay hours.csv --broker {url} --rate 1e9",
    "forecast": "hazecast forecast starter hours.csv",
    "backtest": "hazecast backtest starter hours.csv --from {start} --every 6 --out forecasts.csv",
    "verify --out": "hazecast verify forecasts.csv hours.csv --out report.html",
    "import": "hazecast-edge import hours.csv --state state --timezone UTC",
    "export hours": "hazecast-edge export hours --state state --out exported.csv",
    "export forecasts": "hazecast-edge export forecasts --state state --out exported.csv",
    "backup": "hazecast-edge backup --state state --out backup.zip",
    "restore": "hazecast-edge restore backup.zip --state restored",
    "status": "hazecast-edge status --state state",
    "hc.train": f"{API_IMPORT}; hc.train(history, targets='pm25', until='{{start}}')",
    "hc.compare": f"{API_IMPORT}; hc.compare('imputers', history)",
    "hc.backtest": f"{API_IMPORT}; hc.backtest('starter', history, '{{start}}', every=6)",
    "hc.forecast": f"{API_IMPORT}; hc.forecast('starter', history)",
    "hc.verify": f"{API_IMPORT}; hc.verify('forecasts.csv', history)",
}
DESCRIBE_SCRIPT = """
import polars as pl
rows = pl.read_csv("hours.csv", columns=["time", "sensor"], infer_schema=False)
print(rows["time"].max()[:10], rows["sensor"].n_unique(), rows["sensor"][0])
"""
STORE_FORECASTS_SCRIPT = f"""
from dataclasses import replace
from pathlib import Path
from hazecast_edge.config.site import Config
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.storage.state import open_writer
from hazecast_trainer.evaluation.backtest import forecast_latest
from hazecast_trainer.readers import read_history

model = load_model("starter")
batches = forecast_latest(model, read_history(["hours.csv"], Config()), Config())
with open_writer(Path("state")) as state:
    for hours_ago in range(24 * {BACKTEST_DAYS}, 0, -6):
        for batch in batches:
            state.forecasts.add_batch(replace(batch, origin=batch.origin - 3600 * hours_ago), model.sha256)
    state.commit()
"""


def write_history(site, directory):
    """Write `site`, a size or the path of a table, to hours.csv in `directory`."""
    if size := re.fullmatch(r"(\d+)x(\d+)", site):
        write_simulation(directory / "hours.csv", size[2], size[1])
    else:
        run_command("hazecast", "inspect", site, "--out", directory / "hours.csv")


def measure_commands(site, names):
    """Yield the name and the `ResourceUsage` of each of the commands `names` that applies to `site`."""
    with TemporaryDirectory() as directory, Mosquitto(Path(directory, "broker")) as broker:
        write_history(site, Path(directory))
        environment = os.environ | dict.fromkeys(("XDG_CACHE_HOME", "XDG_STATE_HOME"), directory)
        options = {"cwd": directory, "env": environment, "stderr": subprocess.DEVNULL}
        run_command("hazecast", "keygen", "--out", "keys", **options)
        last_day, sensor_count, sensor = run_python("-c", DESCRIBE_SCRIPT, **options).output.split(maxsplit=2)
        values = {
            "start": date.fromisoformat(last_day) - timedelta(BACKTEST_DAYS - 1),
            "sensor": sensor.strip(),
            "url": broker.url,
        }
        for name in names:
            if name == "calibrate" and sensor_count == "1":
                continue
            if name == "export forecasts":
                run_python("-c", STORE_FORECASTS_SCRIPT, **options)
            if name.startswith("hc."):
                yield name, run_python("-c", COMMANDS[name].format(**values), **options)
            else:
                words = (word.format(**values) for word in COMMANDS[name].split())
                yield name, run_command(*words, **options)


def format_usage(usage):
    return f"{usage.cpu_seconds:.1f}, {usage.peak_megabytes:,.0f} |" if usage else "|"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sites", nargs="*", default=["1x60", "10x365", "100x365"])
    parser.add_argument("--only", nargs="+", default=COMMANDS, choices=COMMANDS, metavar="NAME")
    parser.add_argument("--skip", nargs="+", default=[], choices=COMMANDS, metavar="NAME")
    options = parser.parse_args()
    names = [name for name in options.only if name not in options.skip]
    columns = [dict(measure_commands(site, names)) for site in options.sites]
    print("| CPU seconds, and peak MiB |", *(f"{Path(site).name} |" for site in options.sites))
    print("|---|" + "--:|" * len(columns))
    for name in names:
        print(f"| `{name}` |", *(format_usage(column.get(name)) for column in columns))


if __name__ == "__main__":
    main()
