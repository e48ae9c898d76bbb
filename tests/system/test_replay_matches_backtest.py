"""History replayed through Mosquitto must produce in InfluxDB the forecasts that `backtest` produces."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.times import DAY, format_time
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.sinks.csv_export import write_outlooks
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.readers import read_history, read_outlooks
from tests.support.agents import AgentProcess
from tests.support.commands import hazecast, hazecast_edge
from tests.support.pollutants import add_gases

KEY_COLUMNS, VALUE_COLUMNS = ["sensor", "origin", "lead"], ["mean", "p10", "p50", "p90"]
QUICK_TRAINING = "--budget", 5, "--trials", 1


def read_forecasts(path):
    origin = pl.col("origin").str.to_datetime("%+").dt.epoch("s")
    return pl.read_csv(path, schema_overrides={"sensor": pl.String}).with_columns(origin).sort(KEY_COLUMNS)


def assert_forecasts_equal(actual, expected, keys=KEY_COLUMNS):
    assert actual.select(keys).equals(expected.select(keys))
    np.testing.assert_allclose(
        actual.select(VALUE_COLUMNS), expected.select(VALUE_COLUMNS), rtol=0, atol=0.01
    )


def replay_with_a_kill(directory, mosquitto, influxdb, table, model, *outlook):
    history = directory / "history.csv"
    reading_count = write_hourly_csv(history, [table])
    start, zone = format_time(table.start), f"{table.utc_offset // 3600:+03}:{table.utc_offset // 60 % 60:02}"
    targets = [target for target in TARGETS if not np.isnan(table.get_column(target)).all()]
    for target in targets:
        outputs = "--out", directory / f"{target}.csv", "--daily", directory / f"{target}-days.csv"
        hazecast("backtest", model, history, "--target", target, "--from", start, *outputs, *outlook)
    forecast_count = len(
        pl.concat(read_forecasts(directory / f"{target}.csv") for target in targets).unique(
            ["sensor", "origin"]
        )
    )

    options = ["--broker", mosquitto.url, "--model", model, "--timezone", zone, "--grace", 5]
    replay_command = [
        sys.executable,
        "-m",
        "hazecast_trainer",
        "replay",
        history,
        "--broker",
        mosquitto.url,
        *outlook,
    ]
    with AgentProcess(directory, *options, "--influx", influxdb.url, "--bucket", "air") as agent:
        with subprocess.Popen(replay_command) as publisher:
            agent.wait_until(
                lambda: agent.get_status()["forecasts_issued"] > forecast_count / 3, timeout_seconds=600
            )
            agent.kill()
            assert agent.get_status()["forecasts_issued"] < forecast_count
            agent.start()
        assert publisher.returncode == 0
        agent.wait_until(
            lambda: agent.get_status()["forecasts_issued"] >= forecast_count, timeout_seconds=600
        )
        agent.wait_for_status(closed_hour=format_time(table.end - 3600), outbox_pending=0)
        status = agent.get_status()
    assert (status["readings_accepted"], status["readings_rejected"]) == (reading_count, 0)

    assert len(influxdb.query("SELECT * FROM observation")) == reading_count
    for target in targets:
        assert_outputs_match_backtest(directory, influxdb, agent.state, target)
    return agent


def assert_outputs_match_backtest(directory, influxdb, state, target):
    expected = read_forecasts(directory / f"{target}.csv")
    measurement = "forecast" if target == "pm25" else f"forecast_{target}"
    stored = pl.concat(
        pl.DataFrame(
            influxdb.query(f"SELECT * FROM {measurement} WHERE lead = '{lead}'"), infer_schema_length=None
        )
        for lead in range(1, 97)
    )
    stored = stored.with_columns(pl.col("lead").cast(int)).sort(KEY_COLUMNS)
    assert (stored["time"] == stored["origin"] + 3600 * stored["lead"]).all()
    assert_forecasts_equal(stored, expected)

    exported, exported_days = directory / "export.csv", directory / "export-days.csv"
    outputs = "--out", exported, "--daily", exported_days
    hazecast_edge("export", "forecasts", "--target", target, "--state", state, *outputs)
    assert_forecasts_equal(read_forecasts(exported), expected)
    keys, expected_days = ["sensor", "origin", "day"], pl.read_csv(directory / f"{target}-days.csv")
    assert_forecasts_equal(pl.read_csv(exported_days).sort(keys), expected_days.sort(keys), keys)


def test_the_starter_matches_backtest_on_six_simulated_pollutants(tmp_path, mosquitto, influxdb):
    site = simulate_site(days=3, sensor_count=3, seed=2)
    table = add_gases(site.table)
    table.values[0, :, 1:] = table.values[1, :, 0] = np.nan  # one sensor has only PM2.5, and one lacks it
    table.values[2, :20, table.quantities.index("o3")] = np.nan  # an analyser is installed later
    write_outlooks(outlooks := tmp_path / "outlooks.csv", site.outlooks)
    agent = replay_with_a_kill(tmp_path, mosquitto, influxdb, table, "starter", "--outlook", outlooks)
    assert agent.get_status()["sensors"][table.sensors[2]]["skills"].keys() == TARGETS.keys()


def test_replay_matches_backtest_on_a_simulated_site_with_outlooks_and_gaps(tmp_path, mosquitto, influxdb):
    site = simulate_site(days=70, sensor_count=3, seed=1)
    training, outlooks, model = tmp_path / "training.csv", tmp_path / "outlooks.csv", tmp_path / "model.onnx"
    recent = site.table.slice_hours(site.table.end - 14 * DAY, site.table.end)
    write_hourly_csv(training, [site.table.slice_hours(site.table.start, recent.start)])
    write_outlooks(outlooks, site.outlooks)
    hazecast("train", training, "--outlook", outlooks, *QUICK_TRAINING, "--out", model)
    assert load_model(str(model)).info.outlook_memory, "the agent must average issues as the backtest does"
    recent.values[:, 100:105] = np.nan  # the whole site is down
    recent.values[0, :30] = np.nan  # a sensor joins later

    agent = replay_with_a_kill(tmp_path, mosquitto, influxdb, recent, model, "--outlook", outlooks)

    hazecast_edge("export", "hours", "--state", agent.state, "--out", tmp_path / "hours.csv")
    hours = read_history([str(tmp_path / "hours.csv")], Config()).raw
    np.testing.assert_allclose(hours.get_column("pm25"), recent.get_column("pm25"), rtol=1e-5)
    assert all(band["count"] for band in agent.get_status()["sensors"][recent.sensors[1]]["skill"]["bands"])


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_replay_matches_backtest_on_a_month_of_beijing(tmp_path, mosquitto, influxdb, data_directory):
    table = read_history([str(data_directory / "bench/beijing.csv.gz")], Config()).raw
    month, model = table.slice_hours(table.end - 30 * DAY, table.end), tmp_path / "model.onnx"
    write_hourly_csv(tmp_path / "training.csv", [table.slice_hours(month.start - 90 * DAY, month.start)])
    hazecast("train", tmp_path / "training.csv", *QUICK_TRAINING, "--out", model)
    replay_with_a_kill(tmp_path, mosquitto, influxdb, month, model)


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_the_starter_matches_backtest_on_two_months_of_real_outlooks(
    tmp_path, mosquitto, influxdb, data_directory
):
    table = read_history([str(data_directory / "real/xuzhou.csv.gz")], Config()).raw
    months = table.slice_hours(table.end - 61 * DAY, table.end).select_quantities(["pm25"])
    last_hour = months.hours[~np.isnan(months.values).all(axis=(0, 2))][-1]
    issues = read_outlooks(data_directory / "real/xuzhou-outlook.csv.gz", Config())
    write_outlooks(
        outlooks := tmp_path / "outlooks.csv", [issue for issue in issues if issue.issued >= months.start]
    )
    months = months.slice_hours(months.start, last_hour + 3600)
    agent = replay_with_a_kill(tmp_path, mosquitto, influxdb, months, "starter", "--outlook", outlooks)
    assert agent.get_status()["weather"]["learned_days"] > 50


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_the_starter_matches_backtest_on_a_month_of_six_real_pollutants(
    tmp_path, mosquitto, influxdb, data_directory
):
    table = read_history([str(data_directory / "real/xuzhou.csv.gz")], Config()).raw
    end = table.hours[~np.isnan(table.get_column("pm25")).all(axis=0)][-1] + 3600
    month = table.slice_hours(end - 30 * DAY, end).select_quantities(list(TARGETS))
    issues = read_outlooks(data_directory / "real/xuzhou-outlook.csv.gz", Config())
    outlooks = tmp_path / "outlooks.csv"
    write_outlooks(outlooks, [issue for issue in issues if month.start <= issue.issued < end])
    agent = replay_with_a_kill(tmp_path, mosquitto, influxdb, month, "starter", "--outlook", outlooks)
    assert agent.get_status()["sensors"][month.sensors[0]]["skills"].keys() == TARGETS.keys()
