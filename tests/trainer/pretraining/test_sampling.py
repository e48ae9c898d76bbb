"""The parts of pretraining that need no PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hazecast_trainer.pretraining.corpus import build_archive, link_stations, read_corpus
from hazecast_trainer.pretraining.sampling import BatchSampler, SamplingSettings
from tests.support.commands import hazecast

SETTINGS = SamplingSettings(sequence_count=3, weather_sequence_count=2, day_count=56, origin_count=6)


@pytest.fixture(scope="module")
def stations(corpus_directory):
    return link_stations(read_corpus(corpus_directory))


def test_nearby_stations_are_neighbours(stations):
    assert [station.neighbours for station in stations] == [(1,), (0,)]


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_a_batch_is_determined_by_its_seed_and_every_origin_is_observed(stations, seed):
    batch, again = (BatchSampler(stations, SETTINGS).draw_batch(seed) for _ in range(2))
    np.testing.assert_equal(batch, again)
    assert (batch["history"][..., -1] >= 0).all()
    for name in ("summary", "weekly_profile", "anomalies", "scale"):
        assert np.isfinite(batch[name]).all()
    assert batch["weather"].shape == (2, 6, 168, 12)


def test_the_expected_values_follow_the_history_and_the_fit_ends_before_the_origin(stations):
    ramp = np.arange(len(stations[0].pollutants), dtype=np.float32)[:, None].repeat(6, axis=1)
    settings = replace(SETTINGS, augment=False)
    batch = BatchSampler([replace(stations[0], pollutants=ramp, neighbours=())], settings).draw_batch(0)
    steps = batch["expected"][..., 0] - batch["history"][..., -1]
    assert set(steps[~np.isnan(steps)]) == {1}
    days_between_origins = np.diff(batch["history"][..., -1]) / 24
    assert np.abs(np.diff(batch["fit_day"]) - days_between_origins).max() < 1


def test_an_archive_serves_the_newest_issue_and_nothing_before_it():
    issued, hours = np.array([100, 100, 112, 112]), np.array([100, 104, 112, 116])
    archive = build_archive(issued, hours, np.float32([[0], [4], [20], [24]]))
    weather = archive.get_weather(np.array([99, 101, 112, 160]), np.array([1, 2]))
    np.testing.assert_array_equal(weather[..., 0], [[np.nan] * 2, [2, 3], [21, 22], [np.nan] * 2])


def test_a_directory_without_a_station_list_is_refused(tmp_path):
    assert "no stations.csv" in hazecast("starter", tmp_path, "--out", tmp_path / "starter.onnx", status=1)
