import subprocess
import sys

import pytest

from hazecast_trainer.models.estimators import EstimatorFamily
from hazecast_trainer.registry import ESTIMATORS, IMPUTERS, SELECTORS, TUNERS, load_method


@pytest.mark.parametrize("table", [IMPUTERS, SELECTORS, TUNERS])
def test_every_name_loads_a_distinct_function(table):
    functions = {load_method(table, name) for name in table}
    assert len(functions) == len(table)
    assert all(map(callable, functions))


def test_every_estimator_name_loads_a_family():
    assert all(isinstance(load_method(ESTIMATORS, name), EstimatorFamily) for name in ESTIMATORS)


def test_help_lists_every_method_without_importing_scikit_learn():
    command = [sys.executable, "-X", "importtime", "-m", "hazecast_trainer", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert all(name in result.stdout for name in (*IMPUTERS, *SELECTORS, *ESTIMATORS, *TUNERS))
    assert "hazecast_trainer.registry" in result.stderr
    assert "sklearn" not in result.stderr
