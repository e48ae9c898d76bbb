from hazecast_edge.common.backoff import Backoff


def test_delay_doubles_up_to_the_maximum_and_resets():
    backoff = Backoff(1, 5)
    assert [backoff.record_failure() for _ in range(5)] == [1, 2, 4, 5, 5]
    assert backoff.failure_count == 5
    backoff.reset()
    assert (backoff.failure_count, backoff.record_failure()) == (0, 1)


def test_maximum_also_limits_the_initial_delay():
    assert Backoff(15, 10).record_failure() == 10
