import polars as pl
import pytest

from hazecast_edge.data.times import format_time
from hazecast_edge.inference.model_file import load_model
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.commands import hazecast


@pytest.fixture(scope="module")
def history_path(tmp_path_factory):
    table = simulate_site(days=40, sensor_count=1, gap_fraction=0).table
    path = tmp_path_factory.mktemp("site") / "a.csv"
    times = [format_time(hour) for hour in table.hours.tolist()]
    pl.DataFrame({"time": times, "sensor": "a", "pm25": table.get_column("pm25")[0]}).write_csv(path)
    return path


@pytest.fixture(scope="module")
def training_output(history_path):
    files = "--out", history_path.with_name("m.onnx"), "--report", history_path.with_name("report.html")
    return hazecast("train", history_path, "--until", "2025-02-05", "--budget", 1, "--trials", 1, *files)


@pytest.fixture(scope="module")
def model_path(history_path, training_output):
    return history_path.with_name("m.onnx")


def test_train_prints_its_steps_and_writes_a_report(history_path, training_output):
    for expected in ("840 hours", "by rmi", "by lasso", "by pso", "Persistence", "96 h", "m.onnx"):
        assert expected in training_output
    assert "Error against latency" in history_path.with_name("report.html").read_text()


def test_backtest_writes_hourly_and_daily_forecasts(model_path, history_path, tmp_path):
    options = "--from", "2025-02-05", "--every", 48, "--threshold", 25
    files = "--out", tmp_path / "hours.csv", "--daily", tmp_path / "days.csv"
    output = hazecast("backtest", model_path, history_path, *options, *files)
    hours, days = pl.read_csv(tmp_path / "hours.csv"), pl.read_csv(tmp_path / "days.csv")
    assert "overlaps" not in output
    assert hours.columns == ["sensor", "origin", "lead", "mean", "p10", "p50", "p90"]
    assert hours["origin"].unique().sort().to_list() == [
        f"2025-02-0{day}T00:00:00+00:00" for day in (5, 7, 9)
    ]
    assert hours["lead"].to_list() == [*range(1, 97)] * 3
    assert (days.height, days["threshold"].unique().to_list()) == (12, [25])


def test_backtest_warns_when_it_overlaps_the_training_period(model_path, history_path, tmp_path):
    options = "--from", "2025-02-04", "--out", tmp_path / "hours.csv"
    assert "overlaps" in hazecast("backtest", model_path, history_path, *options)


def test_invalid_arguments_are_reported_and_write_no_file(model_path, history_path, tmp_path):
    for arguments, status, message in [
        (("backtest", model_path, history_path, "--from", "2030-01-01"), 1, "give a --from within"),
        (("backtest", history_path, history_path, "--from", "2025-02-04"), 1, "no ONNX file"),
        (("train", history_path, "--starter", model_path), 1, "not a starter"),
        (("train", history_path, "--max-size", "small"), 2, "500KB"),
    ]:
        assert message in hazecast(*arguments, "--out", tmp_path / "out", status=status)
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_a_dask_cluster_trains_the_same_model(history_path, tmp_path):
    from distributed import LocalCluster

    command = "train", history_path, "--budget", 1, "--trials", 3, "--out"
    hazecast(*command, tmp_path / "local.onnx")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        hazecast(*command, tmp_path / "remote.onnx", "--scheduler", cluster.scheduler_address)
    assert (tmp_path / "local.onnx").read_bytes() == (tmp_path / "remote.onnx").read_bytes()


def test_a_station_without_pm25_is_trained_and_unused_columns_are_reported(history_path, tmp_path):
    gases = pl.read_csv(history_path).rename({"pm25": "no2"}).with_columns(o3=100 / pl.col("no2"), traffic=7)
    gases.head(15 * 24).write_csv(tmp_path / "gases.csv")
    command = "train", tmp_path / "gases.csv", "--budget", 1, "--trials", 1, "--out", tmp_path / "m.onnx"
    assert "Not used as inputs: traffic" in hazecast(*command)
    assert load_model(str(tmp_path / "m.onnx")).info.trained_targets == ("no2", "o3")
    hazecast(*command, "--target", "o3")
    assert load_model(str(tmp_path / "m.onnx")).info.trained_targets == ("o3",)
