import pytest

from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT, is_synchronized
from hazecast_edge.data.times import DAY, find_grid_mismatch
from tests.support.clocks import FakeClock


def test_an_unset_clock_stays_unreliable_after_the_timeout():
    clock = FakeClock(now=1000)
    clock.advance(2 * SYNCHRONIZATION_TIMEOUT)
    assert "never been set" in clock.check_synchronization()


def test_a_clock_behind_the_stored_time_is_unreliable_until_the_timeout():
    clock = FakeClock()
    clock.last_trusted_time = clock.now + DAY
    assert "behind" in clock.check_synchronization()
    clock.advance(SYNCHRONIZATION_TIMEOUT - 1)
    assert clock.check_synchronization()
    clock.advance(1)
    assert clock.check_synchronization() is None
    assert clock.last_trusted_time == clock.now


def test_a_synchronized_clock_stays_reliable_when_the_time_server_is_lost():
    clock = FakeClock(is_synchronized=False)
    clock.last_trusted_time = clock.now + DAY
    assert "not synchronised" in clock.check_synchronization()
    clock.is_synchronized = True
    assert clock.check_synchronization() is None
    clock.is_synchronized = False
    assert clock.check_synchronization() is None


def test_synchronization_is_unknown_without_a_time_service(tmp_path):
    assert is_synchronized(tmp_path) is None
    (tmp_path / "systemd/timesync").mkdir(parents=True)
    assert is_synchronized(tmp_path) is False
    (tmp_path / "systemd/timesync/synchronized").touch()
    assert is_synchronized(tmp_path) is True


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ((0, -28_800), None),
        ((None, 19_800), None),
        ((19_800, 0), (":30", ":00")),
        ((0, 20_700), (":00", ":15")),
    ],
)
def test_only_fractional_hour_differences_are_a_grid_mismatch(offsets, expected):
    assert find_grid_mismatch(*offsets) == expected
