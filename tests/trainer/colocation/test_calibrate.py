import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hazecast_edge.config.loader import load_config
from hazecast_edge.config.sensors import LinearCalibration
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import parse_time
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.colocation.calibration_report import compute_agreement, compute_precision
from hazecast_trainer.colocation.regression import find_clock_offset, fit_calibration, shift_hours
from hazecast_trainer.readers import read_history
from tests.support.commands import hazecast

START = 1_767_225_600  # 2026-01-01 UTC


def simulate_colocation(calibration, days=40, seed=0, level=25):
    """Return a sensor's PM2.5 and humidity, and the reference that `calibration` maps them to."""
    random, hour_count = np.random.default_rng(seed), days * 24
    kernel = 0.9 ** np.arange(48)
    episodes, moisture = (np.convolve(random.normal(size=hour_count + 47), kernel, "valid") for _ in "ab")
    humidity = 55 + 15 * np.sin(np.arange(hour_count) * np.pi / 12) + 3 * moisture
    pm25 = level * np.exp(0.25 * episodes)
    reference = calibration.slope * pm25 + calibration.humidity * humidity + calibration.offset
    return pm25, humidity, reference + random.normal(0, 0.02 * level, hour_count)


def write_history(path, reference, **sensors):
    series = [(reference, np.full_like(reference, np.nan)), *sensors.values()]
    values = np.array(series, np.float32).swapaxes(1, 2)
    write_hourly_csv(path, [HourlyTable(START, ("monitor", *sensors), ("pm25", "humidity"), values)])
    return path


def run_calibrate(history, *options, status=0):
    output_file = history.with_name("calibration.toml")
    arguments = ["--reference", "monitor", "--timezone", "UTC", "--out", output_file, *options]
    return hazecast("calibrate", history, *arguments, status=status), output_file


@settings(max_examples=15)
@given(
    slope=st.floats(0.4, 2.2),
    offset=st.floats(8, 15),
    humidity_term=st.floats(-0.12, -0.05),
    seed=st.integers(0, 99),
    corrupt_sensor=st.booleans(),
)
def test_fit_recovers_the_terms_despite_corrupt_hours(slope, offset, humidity_term, seed, corrupt_sensor):
    pm25, humidity, reference = simulate_colocation(
        LinearCalibration(slope, offset, humidity_term), seed=seed
    )
    random = np.random.default_rng(seed)
    corrupt_hours = random.choice(len(pm25), len(pm25) // 50, replace=False)
    (pm25 if corrupt_sensor else reference)[corrupt_hours] = random.uniform(0, 900, len(corrupt_hours))
    fitted = fit_calibration(pm25, humidity, reference)
    assert fitted.slope == pytest.approx(slope, rel=0.02)
    assert fitted.humidity == pytest.approx(humidity_term, abs=0.006)
    assert fitted.offset == pytest.approx(offset, abs=0.5)


def test_humidity_term_shrinks_when_it_does_not_validate():
    """The sensor's error follows humidity on one day only."""
    pm25, humidity, reference = simulate_colocation(LinearCalibration(0.5, 2))
    reference[:24] += 0.1 * (humidity[:24] - 55)
    least_squares = np.linalg.lstsq(np.column_stack([pm25**0, pm25, humidity]), reference)[0]
    assert 0 <= fit_calibration(pm25, humidity, reference).humidity < 0.5 * least_squares[2]
    assert fit_calibration(pm25, humidity * np.nan, reference).humidity == 0


@pytest.mark.parametrize("offset", [-8, -1, 0, 1, 5])
def test_clock_offset_is_found(offset):
    pm25, _, reference = simulate_colocation(LinearCalibration(0.5, 2))
    assert find_clock_offset(shift_hours(pm25, offset), reference) == offset


def test_agreement_and_precision_follow_the_epa_definitions():
    reference = np.array([10, 20, 30, np.nan])
    agreement = compute_agreement(2 * reference + 1, reference)
    rmse = ((11**2 + 21**2 + 31**2) / 3) ** 0.5
    assert agreement == pytest.approx((3, 2, 1, 1, rmse, rmse / 20))
    assert not agreement.meets_targets
    assert compute_agreement(reference + 1, reference).meets_targets
    deviation = (10 / 3) ** 0.5  # squared deviations of 1, 1, 4 and 4 from the two days' means
    assert compute_precision(np.array([[9.0, 18], [11, 22]])) == pytest.approx((deviation, deviation / 15))


def test_command_writes_a_configuration_that_keeps_other_settings(tmp_path):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(0.5, 6, -0.08))
    noise = np.random.default_rng(1).uniform(5, 50, len(pm25))
    sensors = {"<b>roof</b>": (pm25, humidity), "late": (shift_hours(pm25, 2), shift_hours(humidity, 2))}
    history = write_history(tmp_path / "history.csv", reference, **sensors, broken=(noise, humidity))
    (tmp_path / "site.toml").write_text(
        '[sensors.late]\ncalibration = "epa"\nexclude = [{ from = 2026-01-02, until = 2026-01-03 }]\n'
    )
    report = tmp_path / "report.html"
    options = ["--config", tmp_path / "site.toml", "--until", "2026-02-01", "--report", report]
    output, output_file = run_calibrate(history, *options)

    config = load_config(output_file)
    assert config.sensors["monitor"].reference
    assert len(config.sensors["late"].exclude) == 1
    assert "broken" not in config.sensors
    for name in sensors:
        assert config.sensors[name].calibration.slope == pytest.approx(0.5, rel=0.01)
    assert "2 of 2 sensors meet" in output
    assert "late are 2 hours later" in output
    assert "broken is not calibrated. It does not follow the reference" in output
    assert "short" not in output
    assert "narrow" not in output
    assert "&lt;b&gt;roof" in report.read_text()
    assert "<b>roof" not in report.read_text()


def test_hours_after_until_do_not_affect_the_fit(tmp_path):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(0.5, 6, -0.08))
    texts = []
    for later_gain in (1, 1.3):
        reference[20 * 24 :] *= later_gain
        history = write_history(tmp_path / "history.csv", reference, roof=(pm25, humidity))
        texts.append(run_calibrate(history, "--until", "2026-01-21")[1].read_text())
    assert texts[0] == texts[1]


def test_only_the_newest_device_of_a_location_is_fitted(tmp_path):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(0.5, 2))
    pm25[: 25 * 24] /= 2
    history = write_history(tmp_path / "history.csv", reference, roof=(pm25, humidity))
    (tmp_path / "site.toml").write_text(
        '[sensors.roof]\ndevices = [{ id = "old", until = 2026-01-26 }, { id = "new", from = 2026-01-26 }]'
    )
    _, output_file = run_calibrate(history, "--config", tmp_path / "site.toml")
    old, new = tomllib.loads(output_file.read_text())["sensors"]["roof"]["devices"]
    assert "calibration" not in old
    assert new["calibration"]["slope"] == pytest.approx(0.5, rel=0.02)


def test_short_period_and_narrow_range_are_reported(tmp_path):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(0.5, 2), days=6, level=6)
    output, _ = run_calibrate(write_history(tmp_path / "history.csv", reference, roof=(pm25, humidity)))
    assert "period is short: 6 days" in output
    assert "range is narrow" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--reference", "Monitor"], "Did you mean monitor?"), (["--until", "2026-01-02"], "a fit needs 48")],
)
def test_unusable_input_is_refused_and_writes_nothing(tmp_path, options, message):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(), days=6)
    history = write_history(tmp_path / "history.csv", reference, roof=(pm25, humidity))
    output, output_file = run_calibrate(history, *options, status=1)
    assert message in output
    assert not output_file.exists()


def test_the_site_configuration_is_never_overwritten(tmp_path):
    pm25, humidity, reference = simulate_colocation(LinearCalibration(), days=6)
    history = write_history(tmp_path / "history.csv", reference, roof=(pm25, humidity))
    (config_file := tmp_path / "calibration.toml").write_text('prefix = "town"')
    assert "would replace an input file" in run_calibrate(history, "--config", config_file, status=1)[0]
    assert config_file.read_text() == 'prefix = "town"'


def test_real_colocation_is_as_accurate_as_least_squares(data_directory, tmp_path):
    history, output_file = data_directory / "colocation.csv", tmp_path / "calibration.toml"
    until = "2019-08-21T00:00-05:00"
    hazecast("calibrate", history, "--reference", "reference", "--until", until, "--out", output_file)
    config = load_config(output_file)
    table = screen_hours(read_history([history], config).raw, config).table
    later = table.slice_hours(parse_time(until, None), table.end).get_column("pm25")
    pm25 = dict(zip(table.sensors, later, strict=True))
    errors = [compute_agreement(pm25[f"unit-{number}"], pm25["reference"]).rmse for number in (1, 2, 3)]
    assert (np.array(errors) <= 1.02 * np.array([1.13, 1.17, 1.34])).all(), errors
