from dataclasses import replace
from datetime import UTC

import msgspec
import numpy as np
import onnx
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_edge.inference.model_file import Model, load_model
from hazecast_edge.updates.verification.onnx_contents import check_onnx_contents
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.evaluation.backtest import run_backtest
from hazecast_trainer.models.regressor import Regressor
from hazecast_trainer.readers import History
from hazecast_trainer.registry import MODEL_NAMES
from hazecast_trainer.training import TrainingOptions, train_model
from hazecast_trainer.training.site_history import create_site_history
from hazecast_trainer.training.stage_trainer import StageTrainer

SITE = simulate_site(days=110, sensor_count=3)
UNTIL = SITE.table.start + 90 * DAY
SLOW_MODELS = ("forest", "svm")
FAST_OPTIONS = TrainingOptions(
    until=UNTIL, targets=("pm25",), budget=1, trials=1, imputer="linear", selector="pearson", jobs=1
)


def run_training(table=SITE.table, outlooks=(), **options):
    return train_model(table, Config(), replace(FAST_OPTIONS, **options), outlooks)


def create_trainer():
    options = replace(FAST_OPTIONS, starter=None)
    return StageTrainer(create_site_history(SITE.table, Config(), options), "pm25", options, (False,))


def collect_forecasts(model, table=SITE.table, outlooks=(), start=UNTIL, every=1, target="pm25"):
    return list(run_backtest(model, History(table, UTC), Config(), start, outlooks, every, target=target))


def measure_mae(model, **inputs):
    errors = []
    for batch in collect_forecasts(model, every=5, **inputs):
        observed = SITE.table.slice_hours(batch.origin + HOUR, batch.origin + 97 * HOUR).get_column("pm25")
        errors.append(
            batch.curve[:, :, 2] - observed[[SITE.table.sensors.index(name) for name in batch.sensors]]
        )
    return np.nanmean(np.abs(np.concatenate(errors)))


def modify_inputs_from(time):
    """Return the site's table and outlooks, with everything from `time` on changed."""
    values, first_hour = SITE.table.values.copy(), SITE.table.get_hour_index(time)
    values[:, first_hour:] = values[::-1, first_hour:] * 0.9 + 1
    outlooks = [
        replace(outlook, values=outlook.values + 3) if outlook.issued >= time else outlook
        for outlook in SITE.outlooks
    ]
    return {"table": replace(SITE.table, values=values), "outlooks": outlooks}


@pytest.fixture(scope="module")
def outlook_model():
    return Model(run_training(outlooks=SITE.outlooks, budget=12).model_bytes)


def test_data_from_until_on_does_not_affect_the_model():
    options = {"imputer": "rmi", "selector": "lasso", "trials": 2}
    expected = run_training(outlooks=SITE.outlooks, **options).model_bytes
    assert run_training(**modify_inputs_from(UNTIL), **options, jobs=2).model_bytes == expected
    assert run_training(**modify_inputs_from(UNTIL - DAY), **options).model_bytes != expected


def test_data_after_an_origin_does_not_affect_its_forecast(outlook_model):
    origin = UNTIL + 6 * DAY
    original = collect_forecasts(outlook_model, outlooks=SITE.outlooks)
    modified = collect_forecasts(outlook_model, **modify_inputs_from(origin + HOUR))
    for old, new in zip(original, modified, strict=True):
        same_curves = old.sensors == new.sensors and np.allclose(old.curve, new.curve, atol=1e-3)
        assert (same_curves and np.allclose(old.days, new.days, atol=1e-3)) == (old.origin <= origin)


def test_every_filters_origins_without_changing_forecasts(outlook_model):
    hourly = {batch.origin: batch for batch in collect_forecasts(outlook_model)}
    filtered = collect_forecasts(outlook_model, every=25)
    assert {(batch.origin - UNTIL) % (25 * HOUR) for batch in filtered} == {0}
    assert all(np.array_equal(batch.curve, hourly[batch.origin].curve) for batch in filtered)


def test_an_outlook_lowers_the_error_and_its_absence_is_tolerated_and_reported(outlook_model):
    starter_mae = measure_mae(load_model("starter"))
    assert measure_mae(outlook_model, outlooks=SITE.outlooks) < 0.9 * starter_mae
    assert measure_mae(outlook_model) < 1.1 * starter_mae
    assert measure_mae(outlook_model, table=SITE.table.select_quantities(["pm25"])) < 1.1 * starter_mae
    assert collect_forecasts(outlook_model, outlooks=SITE.outlooks, every=999)[0].outlook_issued == UNTIL
    assert collect_forecasts(outlook_model, outlooks=SITE.outlooks[:9], every=999)[0].outlook_issued is None


def test_without_a_fresh_outlook_the_model_equals_one_trained_without_outlooks(outlook_model):
    history_model = Model(run_training(budget=6).model_bytes)
    expected, actual = (
        collect_forecasts(model, outlooks=SITE.outlooks[:9], start=UNTIL + 18 * DAY, every=7)
        for model in (history_model, outlook_model)
    )
    for old, new in zip(expected, actual, strict=True):
        np.testing.assert_allclose(new.curve, old.curve, rtol=1e-3)


def test_a_regional_forecast_of_the_target_is_used():
    means = np.nanmean(
        SITE.table.slice_hours(SITE.table.start, SITE.table.end + 5 * DAY).values[..., 0], axis=0
    )
    outlooks = [
        replace(issue, quantities=("pm25",), values=2 * means[(issue.times - SITE.table.start) // HOUR, None])
        for issue in SITE.outlooks
    ]
    model = Model(run_training(outlooks=outlooks, budget=3).model_bytes)
    assert measure_mae(model, outlooks=outlooks) < 0.7 * measure_mae(model)


def test_every_pollutant_with_enough_history_is_a_target_and_pm25_is_unchanged_by_the_others():
    both = Model(run_training(targets=(), budget=2).model_bytes)
    alone = Model(run_training(budget=1).model_bytes)
    both.check_vectors()
    assert (both.info.trained_targets, alone.info.trained_targets) == (("pm25", "pm10"), ("pm25",))
    last_origin = {"start": SITE.table.end - HOUR}
    pm25, pm10 = (
        [collect_forecasts(model, target=target, **last_origin)[0].curve for model in (both, alone)]
        for target in ("pm25", "pm10")
    )
    np.testing.assert_allclose(*pm25, rtol=1e-4)
    assert not np.allclose(*pm10, rtol=1e-3)


@pytest.mark.parametrize(
    "estimator",
    [ExtraTreesRegressor(3, max_depth=4, random_state=0), make_pipeline(StandardScaler(), Ridge(1000))],
)
def test_a_scikit_learn_regressor_gives_a_file_that_a_device_accepts(estimator):
    result = run_training(model=estimator, starter=None, until=UNTIL - 30 * DAY)
    check_onnx_contents(result.model_bytes)
    Model(result.model_bytes).check_vectors()
    nodes = onnx.load_model_from_string(result.model_bytes).graph.node
    assert {node.op_type for node in nodes} & {"TreeEnsembleRegressor", "LinearRegressor"}
    assert not hasattr(estimator, "n_features_in_")


def test_the_report_explains_why_a_larger_model_is_kept_and_names_the_leads(tmp_path):
    summary = run_training(until=UNTIL - 50 * DAY, starter=None).summary
    kept = summary.candidates[0]
    smaller = kept._replace(size_bytes=20_500, mae=0.99 * kept.mae, is_selected=False)
    replace(summary, candidates=[kept, smaller]).write_report(tmp_path / "report.html", "model")
    page = (tmp_path / "report.html").read_text()
    assert "1.0% less error here, which is within the noise of this sample; --max-size 21KB" in page
    assert "MAE of pm25, as a mean over the leads 1, 3, 6, 12, 24, 48, 72, 96 h" in page


def test_metadata_records_the_training_period_skill_and_threshold(outlook_model):
    metadata = outlook_model.info
    outlook_model.check_vectors()
    assert (metadata.trained_from, metadata.trained_until, metadata.utc_offset) == (
        SITE.table.start,
        UNTIL,
        0,
    )
    assert metadata.skill[-1].mae < metadata.skill[-1].persistence_mae
    pm25 = SITE.table.slice_hours(SITE.table.start, UNTIL).get_column("pm25")
    means = np.nanmean(pm25.reshape(-1, 5 * 24), axis=1)
    assert np.median(means) < metadata.threshold < 2 * means.max()


def test_smoke_above_the_training_range_is_forecast_to_persist(outlook_model):
    table = SITE.table.slice_hours(SITE.table.start, UNTIL + 6 * HOUR).select_quantities(["pm25"])
    table.values[:, -6:] = 400 + np.arange(6)[:, None]
    assert collect_forecasts(outlook_model, table, start=table.end - HOUR)[0].curve[:, 23, 2].min() > 240


@pytest.mark.parametrize(
    "model",
    [pytest.param(name, marks=[pytest.mark.long] * (name in SLOW_MODELS)) for name in MODEL_NAMES[1:]],
)
def test_every_model_exports_the_same_interface(model):
    result = run_training(model=model, starter=None, until=UNTIL - 50 * DAY, max_size=10**7)
    Model(result.model_bytes).check_vectors()
    assert result.summary.selected_features
    nodes = onnx.load_model_from_string(result.model_bytes).graph.node
    assert {node.op_type for node in nodes} <= ALLOWED_OPERATORS


def test_an_incorrect_conversion_stops_the_export(monkeypatch):
    to_tensor = Regressor.to_tensor
    monkeypatch.setattr(
        Regressor, "to_tensor", lambda self, X: to_tensor(replace(self, target_std=2 * self.target_std), X)
    )
    with pytest.raises(UserError, match="disagrees"):
        run_training(model="linear", starter=None)


def test_folds_are_embargoed_and_imputed_targets_are_not_scored():
    (validation,) = create_trainer().validations
    for fold in validation.folds:
        hours = validation.hours[fold.training_rows]
        assert ((hours + 96 < fold.validation_hours.start) | (hours >= fold.validation_hours.stop + 96)).all()
    assert validation.is_imputed.any()
    assert not validation.samples.weight[validation.is_imputed].any()


def test_selector_none_keeps_every_feature():
    feature_count = len(create_trainer().dataset.features.history.context.names)
    assert len(run_training(selector="none").summary.selected_features) == feature_count


def test_max_size_gives_a_smaller_model_or_an_error():
    size = len(run_training().model_bytes)
    assert len(run_training(max_size=size - 1).model_bytes) < size
    with pytest.raises(UserError, match=r"smallest model takes .* --no-starter"):
        run_training(max_size=50_000)


def test_an_interrupted_search_resumes():
    def interrupt_after_two_trials(description, **_):
        if "2 tried" in description:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(
            SITE.table, Config(), replace(FAST_OPTIONS, trials=3), progress=interrupt_after_two_trials
        )
    assert run_training(trials=3).summary.search.resumed_count == 2


def test_indoor_sensors_are_excluded():
    config = msgspec.convert({"sensors": {"school": {"indoor": True}}}, Config)
    assert create_site_history(SITE.table, config, FAST_OPTIONS).table.sensors == ("market", "station")


@pytest.mark.parametrize("days", [2.5, 9, 14])
def test_a_short_history_is_no_worse_than_the_starter(days):
    model = Model(run_training(until=SITE.table.start + int(days * DAY)).model_bytes)
    assert measure_mae(model) < 1.03 * measure_mae(load_model("starter"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"until": SITE.table.start + DAY}, "at least 48 hours, and found 24"),
        ({"until": SITE.table.start - DAY}, "found 0 before"),
        ({"targets": ("pm25", "o3")}, "valid o3 readings in at least 48 hours, and found 0"),
        ({"targets": ("pm1",)}, "--target is 'pm1', but must be one of"),
        ({"model": "network"}, "--model is 'network', but must be one of blend"),
        ({"model": KNeighborsRegressor()}, "operators .*TopK.*, which a device refuses"),
        ({"model": Ridge(-1)}, "Cannot fit Ridge"),
        ({"outlooks": SITE.outlooks[-5:]}, "None of the outlooks"),
    ],
)
def test_unusable_training_data_is_rejected(inputs, message):
    with pytest.raises(UserError, match=message):
        run_training(**inputs)
