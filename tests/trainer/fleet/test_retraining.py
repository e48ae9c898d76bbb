from types import SimpleNamespace

import numpy as np
import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.outlook import Outlook, encode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.model_file import Model, read_model_bytes
from hazecast_edge.storage.state import open_writer
from hazecast_edge.updates.manifest import compute_sha256
from hazecast_edge.updates.verification import model_comparison
from hazecast_trainer import training
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.commands import hazecast_edge
from tests.support.models import build_tiny_model
from tests.support.releases import publish_device_status

TABLE = simulate_site(days=45, sensor_count=1, gap_fraction=0).table
BIASED_MODEL = build_tiny_model(30)


@pytest.fixture
def history(tmp_path):
    write_hourly_csv(tmp_path / "history.csv", [TABLE])
    return tmp_path / "history.csv"


@pytest.fixture
def fake_trainer(monkeypatch):
    """Replace `train_model` by a fake that returns `model_bytes` and records its input table."""

    def train_model(raw, _config, _options, outlooks):
        fake.training_table, fake.outlooks = raw, outlooks
        fake.on_train()
        return fake

    fake = SimpleNamespace(model_bytes=build_tiny_model(), training_table=None, on_train=lambda: None)
    monkeypatch.setattr(training, "train_model", train_model)
    return fake


def test_better_trained_model_is_published(operator, history, tmp_path):
    operator.publish_unchecked(BIASED_MODEL)
    output = operator.run("retrain", history, "--budget", 1, "--trials", 1, "--out", tmp_path / "new.onnx")
    new_model = Model((tmp_path / "new.onnx").read_bytes())
    assert "over 335 hours" in output
    assert new_model.info.trained_until == TABLE.end - 14 * DAY
    assert operator.take_snapshot().chunk_counts.keys() == {new_model.sha256}


def test_model_no_better_than_the_served_one_is_not_published(operator, history, fake_trainer):
    operator.publish_unchecked(BIASED_MODEL)
    # The device rejected that release, and still serves the starter.
    publish_device_status(operator, model_sha256=compute_sha256(read_model_bytes("starter")))
    fake_trainer.model_bytes = build_tiny_model(20)
    assert "no better" in operator.run("retrain", history, "--days", 20)
    assert fake_trainer.training_table.start == TABLE.end - 34 * DAY
    assert fake_trainer.training_table.end == TABLE.end - 14 * DAY
    assert operator.take_snapshot().chunk_counts.keys() == {compute_sha256(BIASED_MODEL)}


@pytest.mark.parametrize(("holdout_days", "expected"), [(7, "over 167 hours"), (4, "too few new days")])
def test_holdout_excludes_the_serving_models_training_hours(
    operator, history, fake_trainer, holdout_days, expected
):
    (serving := history.with_name("serving.onnx")).write_bytes(
        build_tiny_model(trained_until=TABLE.end - holdout_days * DAY)
    )
    assert expected in operator.run("retrain", history, "--serving", serving)


def test_unavailable_serving_model_requires_the_serving_option(operator, history):
    publish_device_status(operator, model_sha256=compute_sha256(b"local model"))
    assert "--serving" in operator.run("retrain", history, status=1)


def test_release_made_during_training_is_not_overridden(operator, history, fake_trainer):
    history.with_name("biased.onnx").write_bytes(BIASED_MODEL)
    fake_trainer.on_train = lambda: operator.publish_unchecked(BIASED_MODEL)
    output = operator.run("retrain", history, "--serving", history.with_name("biased.onnx"), status=1)
    assert "another release" in output


def test_stored_outlooks_reach_training_and_both_backtests(
    operator, history, fake_trainer, tmp_path, monkeypatch
):
    hazecast_edge("import", history, "--state", tmp_path / "state")
    issue_times = list(range(TABLE.start, TABLE.end, DAY))
    with open_writer(tmp_path / "state") as state:
        for issued in issue_times:
            outlook = Outlook(
                issued, issued + HOUR * np.arange(99), ("wind_speed",), np.ones((99, 1), np.float32)
            )
            state.outlooks.add_outlook(issued, encode_outlook(outlook))
        state.commit()
    backtest_outlooks, run_backtest = [], model_comparison.run_backtest
    monkeypatch.setattr(
        model_comparison,
        "run_backtest",
        lambda *arguments: backtest_outlooks.append(arguments[-1]) or run_backtest(*arguments),
    )
    operator.run("retrain", tmp_path / "state")
    for outlooks in (fake_trainer.outlooks, backtest_outlooks[0], backtest_outlooks[1]):
        assert [outlook.issued for outlook in outlooks] == issue_times


def test_serving_model_is_never_scored_without_the_outlook_that_it_gets(operator, history, fake_trainer):
    (config_file := history.with_name("site.toml")).write_text("[outlook]\nlatitude = 50\nlongitude = 20\n")
    assert "weather outlooks" in operator.run("retrain", history, "--config", config_file, status=1)
    assert fake_trainer.training_table is None
