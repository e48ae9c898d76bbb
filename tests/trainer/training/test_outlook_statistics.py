import numpy as np
import pytest

from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import HOUR
from hazecast_trainer.training.outlook_statistics import select_outlook_memory


@pytest.mark.parametrize(("is_converging", "expected_hours"), [(True, {0, 6}), (False, {48, 96})])
def test_memory_is_long_only_if_earlier_issues_add_information(is_converging, expected_hours):
    """A converging source's errors accumulate with the lead. The other source's are independent."""
    rng, leads, issues = np.random.default_rng(0), np.arange(1, 109), []
    cumulative_errors = rng.normal(size=(10, 1500)).cumsum(axis=0)
    for hour in range(0, 1200, 12):
        errors = (
            cumulative_errors[leads // 12, hour + leads] if is_converging else rng.normal(size=len(leads))
        )
        issues.append(Outlook(hour * HOUR, (hour + leads) * HOUR, ("pressure",), np.float32(errors[:, None])))
    assert select_outlook_memory(issues, ["pressure"]) in expected_hours
