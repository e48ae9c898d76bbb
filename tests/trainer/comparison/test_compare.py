"""Tests of the `compare` command, run as a user runs it."""

import csv

import numpy as np
import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_trainer.comparison import holdout, imputers, models, selectors, tuners
from hazecast_trainer.comparison.daily_table import aggregate_daily_table, read_daily_table
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.readers import Hints
from hazecast_trainer.registry import IMPUTER_NAMES, MODEL_NAMES, TUNER_NAMES
from tests.support.commands import hazecast


def write_history(directory, day_count, sensor_count, seed=0):
    path = directory / f"site{seed}.csv"
    write_hourly_csv(path, [simulate_site(day_count, sensor_count, seed=seed).table])
    return path


def run_comparison(subcommand, path, *options):
    """Return the rows of the CSV table, after checking what all comparisons have in common."""
    table_path, report_path = path.with_name("table.csv"), path.with_name("report.html")
    output = hazecast("compare", subcommand, path, "--out", table_path, "--report", report_path, *options)
    assert "ubsampled" in output
    assert "<svg" in report_path.read_text()
    assert "mathdefault" not in report_path.read_text()
    rows = list(csv.DictReader(table_path.read_text().splitlines()))
    if subcommand != "imputers":
        assert all(np.isfinite(float(row[name])) for row in rows for name in ("mae", "rmse", "r2", "seconds"))
    return rows


@pytest.fixture
def small_budget(monkeypatch):
    for module in (models, selectors, tuners):
        monkeypatch.setattr(module, "BUDGET_SECONDS", 1)
    monkeypatch.setattr(holdout, "MAX_TEST_ORIGINS", 100)
    monkeypatch.setattr(imputers, "MAX_PASSES", 2)


def test_imputers_are_scored_at_every_gap_length(tmp_path, small_budget):
    path = tmp_path / "site.csv"
    write_hourly_csv(path, [simulate_site(150, 3).table.select_quantities(["pm25"])])
    rows = run_comparison("imputers", path)
    rmse = {(row["method"], int(row["gap_hours"])): float(row["rmse"]) for row in rows}
    assert list(rows[0]) == ["method", "gap_hours", "rmse"]
    assert set(rmse) == {(name, length) for name in IMPUTER_NAMES for length in imputers.GAP_LENGTHS}
    assert 0 < rmse["rmi", 48] < 0.6 * rmse["linear", 48]
    assert rmse["linear", 1] < rmse["mean", 1]


def test_synthetic_gaps_have_their_stated_length_and_do_not_overlap_between_neighbours():
    present = np.random.default_rng(0).random((4, 3000)) > 0.1
    gap_lengths = imputers.draw_gaps(present, np.random.default_rng(1))
    sensors, edges = np.nonzero(np.diff(gap_lengths > 0, axis=1))
    for sensor, before, last in zip(sensors[::2], edges[::2], edges[1::2], strict=True):
        assert present[sensor, before] & present[sensor, last + 1]
        assert set(gap_lengths[sensor, before + 1 : last + 1]) == {last - before}
    assert (gap_lengths > 0).sum(axis=0).max() == 1


@pytest.mark.long
def test_models_and_sample_approximation_are_scored(tmp_path, small_budget):
    rows = run_comparison("models", write_history(tmp_path, 40, 1), "--queries", 3)
    mae = {row["method"]: float(row["mae"]) for row in rows if row["lead_hours"] == "all"}
    assert list(mae) == [*MODEL_NAMES, "starter", "persistence"]
    assert len(set(mae.values())) > len(MODEL_NAMES) / 2
    assert all(mae[name] == pytest.approx(mae["starter"], rel=0.3) for name in MODEL_NAMES)
    approximated = {(row["method"], row["lead_hours"]) for row in rows if row["method"].startswith("sa+")}
    assert approximated == {
        (f"sa+{name}", lead) for name in ("boosting", "svm") for lead in ("24", "48", "72", "96")
    }


def test_selectors_report_stability_and_transfer(tmp_path, small_budget, monkeypatch):
    monkeypatch.setattr(selectors, "SELECTOR_NAMES", ("lasso", "none"))
    path, other_path = write_history(tmp_path, 30, 2), write_history(tmp_path, 25, 1, seed=1)
    lasso, none, *_ = run_comparison("selectors", path, "--elsewhere", other_path)
    assert int(lasso["features"]) == round(int(none["features"]) / 4)
    assert 0 < float(lasso["sensor_overlap"]) <= 1
    assert float(lasso["transferred_mae"]) == pytest.approx(float(lasso["mae"]), rel=0.3)


def test_tuners_are_no_worse_than_the_defaults_on_the_folds(tmp_path, small_budget):
    options = "--trials", 5, "--seeds", 1, "--model", "linear"
    rows = run_comparison("tuners", write_history(tmp_path, 25, 1), *options)
    assert [row["method"] for row in rows] == [*TUNER_NAMES, "defaults"]
    assert all(float(row["fold_gain"]) >= 0 for row in rows[:-1])


@pytest.mark.parametrize("subcommand", ["selectors", "models", "tuners", "index"])
def test_a_short_history_is_rejected_with_the_remedy(subcommand, tmp_path):
    assert "Give a longer history" in hazecast("compare", subcommand, write_history(tmp_path, 5, 1), status=1)


def write_daily_table(path, separator=",", co_header="CO", co_scale=1):
    """Write a table whose index is 20 above India's sub-index for PM2.5 between 31 and 60 µg/m³."""
    rng = np.random.default_rng(0)
    lines = [["City", "Date", "PM2.5", co_header, "Wind", "AQI", "AQI_Bucket"]]
    for day in np.arange("2024-01-01", "2024-03-01", dtype="datetime64[D]"):
        for city in ("Agra", "Pune"):
            pm25 = rng.integers(31, 61)
            index = round(51 + (pm25 - 31) * 49 / 29) + 20
            lines.append([city, day, pm25, 0.5 * co_scale, rng.integers(9), index, index // 50])
    path.write_text("\n".join(separator.join(map(str, line)) for line in lines))
    return path


def test_index_estimators_learn_an_offset_that_the_formula_lacks(tmp_path):
    rows = run_comparison("index", write_daily_table(tmp_path / "days.csv"), "--trials", 1)
    mae = {(row["split"], row["method"]): float(row["mae"]) for row in rows}
    assert len(mae) == 14
    assert mae["random", "formula"] == mae["time", "formula"] == 20
    assert mae["time", "forest+pso"] < 3


@pytest.mark.parametrize("dialect", [(",", "CO", 1), (";", "CO (µg/m³)", 1000), ("\t", "co (mg/m3)", 1)])
def test_a_daily_table_converts_units_and_drops_columns_derived_from_the_index(dialect, tmp_path):
    table = read_daily_table([str(write_daily_table(tmp_path / "days.csv", *dialect))], Hints())
    assert table.column_names == ["pm25", "co", "Wind"]
    assert table.X.shape == (120, 3)
    assert (table.X[:, 1] == 500).all()


def test_forward_fill_uses_only_recent_days_of_the_same_location(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text(
        "Date,Site,PM2.5,AQI\n2024-01-01,a,10,1\n2024-01-02,a,-999,2\n2024-01-03,b,,3\n2024-01-20,a,,4\n"
        "2024-01-21,a,30,5\n2024-01-22,a,40,\n"
    )
    np.testing.assert_equal(read_daily_table([str(path)], Hints()).X[:, 0], [10, 10, np.nan, np.nan, 30])


def test_hours_aggregate_to_the_indian_index_of_each_local_day():
    pm25 = np.repeat(np.float32([500, 45, 90, 500]), [3, 24, 24, 5])  # the first and last days are incomplete
    hours = HourlyTable(13 * 3600, ("a",), ("pm25",), pm25[None, :, None], utc_offset=8 * 3600)
    table = aggregate_daily_table(hours)
    assert table.index.tolist() == table.compute_formula_index().tolist() == [75, 200]


def test_a_daily_table_without_an_index_column_is_reported(tmp_path):
    path = write_daily_table(tmp_path / "days.csv")
    path.write_text(path.read_text().replace("AQI", "Score"))
    assert "one named AQI" in hazecast("compare", "index", path, "--timezone", "UTC", status=1)
