import numpy as np

from hazecast_edge.data.outlook import Outlook, encode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.weather.thinning import OutlookThinner

START = 20_500 * DAY


def store_outlooks(state, issue_times, offsets=(0, DAY)):
    for issued in issue_times:
        outlook = Outlook(issued, issued + np.array(offsets), ("rain",), np.zeros((2, 1)))
        state.outlooks.add_outlook(issued, encode_outlook(outlook))


def test_old_forecasts_are_thinned_and_past_weather_is_kept(host):
    state = host.state
    thinner = OutlookThinner(state.outlooks, state.values, QUANTITIES)
    issue_times = [*range(START + 15 * MINUTE, START + 2 * DAY + 1, 15 * MINUTE)]
    store_outlooks(state, issue_times)
    store_outlooks(state, [START + 1], offsets=(-30 * DAY, -HOUR))
    store_outlooks(state, [START + 2], offsets=(-30 * DAY, DAY))
    for age_days, step in ((11, 15 * MINUTE), (22, HOUR), (91, HOUR), (102, 12 * HOUR)):
        thinner.thin_outlooks(START + age_days * DAY)
        expected = [START + 1, START + 2, *range(START + step, START + 2 * DAY + 1, step)]
        assert state.outlooks.list_issue_times() == expected


def test_outlooks_of_an_earlier_release_are_kept(host):
    state, issue_times = host.state, [*range(START, START + DAY, 30 * MINUTE)]
    store_outlooks(state, issue_times)
    OutlookThinner(state.outlooks, state.values, QUANTITIES).thin_outlooks(START + 200 * DAY)
    assert state.outlooks.list_issue_times() == issue_times
