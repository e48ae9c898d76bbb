"""Needs the `pretrain` extra, which CI does not install."""

from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from hazecast_edge.data.times import HOUR  # noqa: E402
from hazecast_edge.inference.model_file import Model  # noqa: E402
from hazecast_edge.inference.site_learner import get_learning_days  # noqa: E402
from hazecast_edge.inference.starter_stages import NEIGHBOUR_HOURS  # noqa: E402
from hazecast_edge.inference.statistics import HistoryStatistics  # noqa: E402
from hazecast_edge.pipeline.table_replay import TableWindows, WeatherReplay, predict_origins  # noqa: E402
from hazecast_trainer.demo.simulation import simulate_site  # noqa: E402
from hazecast_trainer.pretraining import loop, pretrain  # noqa: E402
from hazecast_trainer.pretraining.corpus import link_stations, read_corpus  # noqa: E402
from hazecast_trainer.pretraining.sampling import SamplingSettings  # noqa: E402

RECIPE = loop.Recipe(step_count=30, sampling=SamplingSettings(2, 2, day_count=56, origin_count=4))


class InterruptionError(Exception):
    pass


def interrupt_training(*_):
    raise InterruptionError


@pytest.fixture(scope="module")
def stations(corpus_directory):
    return link_stations(read_corpus(corpus_directory))


@pytest.fixture(scope="module")
def network(stations, tmp_path_factory):
    recipe = replace(RECIPE, optimizer=replace(RECIPE.optimizer, averaging_rate=1))
    return loop.train_network(stations, recipe, tmp_path_factory.mktemp("run") / "state", lambda *_: None)


def test_an_interrupted_run_ends_as_a_whole_one_does(stations, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL", 2)
    recipe = replace(RECIPE, step_count=4)
    with pytest.raises(InterruptionError):
        loop.train_network(stations, recipe, tmp_path / "resumed", interrupt_training)
    resumed, whole = (
        loop.train_network(stations, recipe, tmp_path / name, lambda *_: None)
        for name in ("resumed", "whole")
    )
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_device_computes_what_pytorch_does(network, stations, monkeypatch):
    monkeypatch.setattr(pretrain, "_VALIDATION_BATCH_COUNT", 1)
    model = Model(pretrain.finish_starter(network, stations).model_bytes)
    model.check_vectors()
    site = simulate_site(days=40, sensor_count=2, start=1_699_920_000)  # a UTC midnight
    hour = int(np.flatnonzero(~np.isnan(site.table.get_column("pm25")[0]))[-30])
    origin, first_day = site.table.start + hour * HOUR, site.table.start // (24 * HOUR)
    windows = TableWindows(site.table, np.zeros(2, int), model.info, "pm25")
    actual = predict_origins(model, windows, site.outlooks, np.array([0]), np.array([hour]))

    record, rows = (
        WeatherReplay(site.outlooks, 0).advance_to(origin),
        windows.get_windows(np.array([0]), np.array([hour])),
    )
    statistics = HistoryStatistics().add_days(site.table.get_column("pm25")[:1].reshape(1, -1, 24), first_day)
    fit_day = get_learning_days(origin).stop - 1 - first_day
    batch = {
        "target": np.eye(6, dtype=np.float32)[:1],
        "history": rows.history[None],
        "neighbours": rows.others[None, :, -NEIGHBOUR_HOURS:, 0],
        "summary": statistics.summary[:, [fit_day]],
        "weekly_profile": np.roll(statistics.weekly_profile[:, [fit_day]], -(origin // HOUR), axis=2),
        "fit_day": np.array([[fit_day]]),
        "anomalies": statistics.anomalies,
        "observed": statistics.observed.astype(np.float32),
        "past_weather": record.build_past_input(first_day, 40)[None],
        "weather": record.get_window(origin).values[None, None],
    }
    expected = network({name: torch.from_numpy(array.copy()) for name, array in batch.items()})
    np.testing.assert_allclose(actual, expected[0].relu(), rtol=0.005, atol=0.01)
