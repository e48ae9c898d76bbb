from dataclasses import replace

import numpy as np
import pytest

from hazecast_edge.config.site import Config
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.training import TrainingOptions
from hazecast_trainer.training.ensemble import MemberKind
from hazecast_trainer.training.site_history import create_site_history
from hazecast_trainer.training.stage_trainer import StageTrainer
from hazecast_trainer.tuning.space import get_default_settings


@pytest.fixture(scope="module")
def trainer():
    options = TrainingOptions(targets=("pm25",), budget=1, starter=None, imputer="linear", selector="pearson")
    site = create_site_history(simulate_site(days=30, sensor_count=1).table, Config(), options)
    return StageTrainer(site, "pm25", options, (False,))


def fit_members(validation, fold=None):
    return validation.fit_members(get_default_settings(validation.search_space), 1, fold)


def test_the_independent_member_reads_no_feature_of_the_base(trainer):
    features = trainer.dataset.features.history
    members = fit_members(trainer.validations[0])
    (member,) = (member for member in members if member.spec.kind is MemberKind.INDEPENDENT)
    names = [
        *np.take(features.context.names, member.columns),
        *np.take(features.by_lead.names, member.lead_columns),
    ]
    assert {"level", "target 0 h ago", "hour predicted (cos 1)"} <= set(names)
    assert not [name for name in names if "base" in name]


def test_a_folds_members_do_not_depend_on_its_validation_targets(trainer):
    (validation,) = trainer.validations
    samples, fold = validation.samples, validation.folds[1]
    target = samples.target.copy()
    target[fold.find_validation_rows(validation.hours)] += 1
    modified = replace(validation, samples=replace(samples, target=target))
    for expected, actual in zip(fit_members(validation, fold), fit_members(modified, fold), strict=True):
        np.testing.assert_array_equal(actual.predict(samples), expected.predict(samples))
    assert not np.allclose(
        fit_members(modified)[0].predict(samples), fit_members(validation)[0].predict(samples)
    )
