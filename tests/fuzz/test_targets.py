import pytest

from hazecast_edge.common.errors import BadMessageError
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_third_of_each_targets_seeds_parse(name):
    target, seeds = TARGETS[name]()
    accepted_count = 0
    for seed in seeds:
        try:
            target(seed)
            accepted_count += 1
        except BadMessageError:
            pass
    assert accepted_count >= len(seeds) / 3
