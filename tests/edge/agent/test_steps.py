"""Whatever happens between the steps of a close, the stored hours and forecasts stay the same."""

import pytest

from hazecast_edge.agent import forecast_jobs, loop
from hazecast_edge.data.times import HOUR, MINUTE
from tests.support.clocks import NOON
from tests.support.simulated_site import Message, SimulatedCrashError, SimulatedSite, stream_readings

STEP_COUNTS = range(0, 18, 2)  # up to the first services' `on_hour_closed`
LATE_READINGS = [
    Message(0, "a", NOON + 2 * HOUR + 30 * MINUTE, {"pm25": 9.0}),  # in the closing hour
    Message(0, "b", NOON + 30 * MINUTE, {"pm25": 7.0}),  # in its lookback
    Message(0, "new", NOON + 3 * HOUR + MINUTE, {"pm25": 5.0}),
]


class InterruptedSite(SimulatedSite):
    """Calls `interrupt` after `step_count` steps of the third hour's close."""

    def __init__(self, directory, monkeypatch, step_count, interrupt):
        super().__init__(directory)
        self.was_interrupted = False
        close_hour = forecast_jobs.ForecastJobs.close_hour

        def close_with_interruption(jobs, hour):
            for index, _ in enumerate(close_hour(jobs, hour)):
                if (hour, index, self.was_interrupted) == (NOON + 2 * HOUR, step_count, False):
                    self.was_interrupted = True
                    interrupt(self)
                yield

        monkeypatch.setattr(forecast_jobs.ForecastJobs, "close_hour", close_with_interruption)
        monkeypatch.setattr(loop, "JOB_SLICE", 0)
        self.send(stream_readings("a", (0, 6)), stream_readings("b", (0, 6)))


def crash_after_commit(site):
    site.agent.commit()
    raise SimulatedCrashError


def deliver_late_readings(site):
    site.send([message._replace(arrival=site.time) for message in LATE_READINGS])
    site.agent.request_commit()


def read_state(site):
    with site.open_state() as state:
        hours = state.hours.read_range("screened", NOON, NOON + 5 * HOUR).values.tobytes()
        curves = [batch.curve.tobytes() for batch in state.forecasts.iter_batches()]
        scores = state.sensors.read_adaptation("pm25")[0].tolist()
        return hours, curves, scores, state.counters.get_totals()["forecasts_issued"]


def run_site(directory, step_count, interrupt):
    with pytest.MonkeyPatch.context() as monkeypatch:
        site = InterruptedSite(directory, monkeypatch, step_count, interrupt).run_until(5.5)
        return site.run_until(5.6)


def test_a_crash_in_any_step_changes_nothing(tmp_path):
    expected = read_state(run_site(tmp_path / "undisturbed", None, None))
    for step_count in STEP_COUNTS:
        site = run_site(tmp_path / str(step_count), step_count, crash_after_commit)
        assert site.was_interrupted
        assert read_state(site) == expected, step_count


def test_readings_that_arrive_in_any_step_reach_their_hours_and_later_forecasts(tmp_path):
    results = []
    for step_count in STEP_COUNTS:
        site = run_site(tmp_path / str(step_count), step_count, deliver_late_readings)
        assert (site.read_hours("a")[2], site.read_hours("b")[0]) == ((3 * 3.5 + 9) / 4, (3 * 3 + 7) / 4)
        assert (site.list_origins("a"), site.list_origins("new")) == ([0, 1, 2, 3, 4], [3])
        hours, curves, *_ = read_state(site)
        results.append((hours, curves[3:]))
    assert all(result == results[0] for result in results)


def test_a_model_that_is_switched_in_any_step_forecasts_the_hour(tmp_path):
    for step_count in STEP_COUNTS:
        site = run_site(
            tmp_path / str(step_count), step_count, lambda site: site.agent.switch_model(site.agent.model)
        )
        assert site.list_origins("a") == [0, 1, 2, 3, 4]
