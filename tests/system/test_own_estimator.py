"""A user's scikit-learn regressor, from the Python API to a device."""

import pytest
from sklearn.ensemble import ExtraTreesRegressor

import hazecast_trainer as hc
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.commands import hazecast
from tests.support.devices import Device, send_hours


@pytest.mark.long
def test_a_signed_model_of_a_users_estimator_serves_on_a_device(tmp_path, mosquitto, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    history, model = tmp_path / "history.csv", tmp_path / "model.onnx"
    write_hourly_csv(history, [simulate_site(days=40, sensor_count=1).table.select_quantities(["pm25"])])
    estimator = ExtraTreesRegressor(3, max_depth=4, random_state=0)
    hc.train(history, model=estimator, budget=3, trials=1, timezone="UTC").save(model)
    assert b"TreeEnsembleRegressor" in model.read_bytes()

    hazecast("keygen", "--out", tmp_path)
    with Device(tmp_path / "device", mosquitto.url, tmp_path / "signing.pub") as device:
        hazecast("publish", model, "--broker", mosquitto.url, "--key", tmp_path / "signing.key", "--wait")
        device.wait_for_model(model.read_bytes())
        send_hours(mosquitto.url, range(3))
        device.wait_until(lambda: device.get_status()["forecasts_issued"] >= 2)
        assert device.is_serving(model.read_bytes())
