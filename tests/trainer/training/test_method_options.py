"""Each choice of `train --imputer`, `--selector`, `--model` and `--tuner` changes what is trained."""

import numpy as np
import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.inference.model_file import load_model
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.registry import IMPUTER_NAMES, MODEL_NAMES, SELECTOR_NAMES, TUNER_NAMES
from hazecast_trainer.training import stage_trainer
from hazecast_trainer.tuning.search import run_search
from tests.support.commands import hazecast


@pytest.fixture
def train_with_option(tmp_path):
    """Provide a function that runs `hazecast train` with one option changed and returns the model file."""
    history_path, model_path = tmp_path / "history.csv", tmp_path / "model.onnx"
    write_hourly_csv(history_path, [simulate_site(25, 2).table])

    def run_training(option, choice, trial_count=1):
        options = {"--imputer": "linear", "--selector": "pearson", "--model": "linear", option: choice}
        arguments = [f"{name}={value}" for name, value in options.items()]
        limits = "--target", "pm25", "--budget", 1, "--trials", trial_count, "--max-size", "10MB"
        assert choice in hazecast("train", history_path, "--out", model_path, *limits, *arguments)
        assert np.isfinite([lead.mae for lead in load_model(str(model_path)).info.skill]).all()
        return model_path.read_bytes()

    return run_training


@pytest.mark.long
@pytest.mark.parametrize(
    ("option", "choices"),
    [("--imputer", IMPUTER_NAMES), ("--selector", SELECTOR_NAMES), ("--model", MODEL_NAMES)],
)
def test_every_choice_gives_a_different_model(train_with_option, option, choices):
    model_files = [train_with_option(option, choice) for choice in choices]
    assert len(set(model_files)) == len(choices)
    # Training is deterministic, so only the option can have caused the differences.
    assert train_with_option(option, choices[0]) == model_files[0]


@pytest.mark.long
def test_every_tuner_tries_different_settings(train_with_option, monkeypatch):
    """Two tuners can end with the same best settings, so this compares the trials instead of the files."""
    searches = []

    def record_search(*args, **kwargs):
        result = run_search(*args, **kwargs)
        searches.append(tuple(tuple(trial.settings.values()) for trial in result.trials))
        return result

    monkeypatch.setattr(stage_trainer, "run_search", record_search)
    for tuner in (*TUNER_NAMES, TUNER_NAMES[0]):
        train_with_option("--tuner", tuner, trial_count=6)
    assert len(set(searches)) == len(TUNER_NAMES)
    assert searches[-1] == searches[0]
