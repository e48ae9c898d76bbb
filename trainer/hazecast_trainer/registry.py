"""Every method that a command-line option can choose, by name. To add a method, list it here.

An entry is an import path, resolved at first use, so that `--help` does not import scikit-learn.
The first entry of a table is its option's default.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

IMPUTERS = {
    "rmi": "imputation.rmi:impute_rmi",
    "linear": "imputation.impute:impute_linear",
    "mean": "imputation.impute:impute_mean",
    "spline": "imputation.impute:impute_spline",
}
SELECTORS = {
    "lasso": "models.selection:rank_by_lasso",
    "pearson": "models.selection:rank_by_pearson",
    "chi2": "models.selection:rank_by_chi_square",
    "rfe": "models.selection:rank_by_rfe",
    "forward": "models.selection:rank_by_forward_selection",
    "backward": "models.selection:rank_by_backward_elimination",
    "forest": "models.selection:rank_by_forest",
    "pearson+rfe": "models.selection:rank_by_pearson_then_rfe",
    "pearson+lasso": "models.selection:rank_by_pearson_then_lasso",
    "chi2+forest": "models.selection:rank_by_chi_square_then_forest",
    "none": "models.selection:rank_by_column_index",
}
ESTIMATORS = {
    "linear": "models.estimators:RIDGE",
    "svm": "models.estimators:SVM",
    "forest": "models.estimators:RANDOM_FOREST",
    "boosting": "models.estimators:GRADIENT_BOOSTING",
    "xgboost": "models.estimators:XGBOOST",
    "mlp": "models.estimators:MLP",
}
TUNERS = {
    "pso": "tuning.optimizers:run_particle_swarm",
    "ga": "tuning.optimizers:run_genetic_algorithm",
    "aco": "tuning.optimizers:run_ant_colony",
    "random": "tuning.optimizers:run_random_search",
}
BLEND = "blend"  # the `--model` that combines several of `ESTIMATORS`: see `training.ensemble`

IMPUTER_NAMES = tuple(IMPUTERS)
SELECTOR_NAMES = tuple(SELECTORS)
MODEL_NAMES = (BLEND, *ESTIMATORS)
TUNER_NAMES = tuple(TUNERS)


def load_method(table: Mapping[str, str], name: str) -> Any:
    """Import and return the object that `table` lists under `name`."""
    return pkgutil.resolve_name(f"hazecast_trainer.{table[name]}")
