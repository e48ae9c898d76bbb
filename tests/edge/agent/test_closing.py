"""Alerts and scores around the close of an hour, across crashes, model switches and slow steps."""

import pytest

from hazecast_edge.agent import forecast_jobs, loop
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.model_file import Model
from hazecast_edge.storage.state import State
from tests.support.clocks import NOON
from tests.support.models import build_tiny_model
from tests.support.simulated_site import (
    Message,
    SimulatedCrashError,
    SimulatedSite,
    call_between_steps,
    stream_readings,
)


def list_alerts(site):
    alerts = [item.content for item in site.list_published("alerts")]
    return [(alert["kind"], alert["state"], alert["hour"][11:16]) for alert in alerts]


def test_a_crash_after_the_commit_of_an_hour_raises_its_alerts_once(tmp_path, monkeypatch):
    site = SimulatedSite(tmp_path, answers={"alerts": {"chance": 0.5, "broken_hours": 2}})
    disagreeing = [item._replace(values={"pm25": 3, "pm25_b": 90}) for item in stream_readings("b", (1, 3))]
    site.send(stream_readings("a", (0, 2)), stream_readings("a", (2, 4), get_pm25=lambda _: 90))
    site.send(stream_readings("b", (0, 1)), disagreeing, stream_readings("b", (3, 4)))
    commit = State.commit

    def commit_and_crash(state):
        commit(state)
        if state.values.closed_hour == NOON + 2 * HOUR:
            monkeypatch.undo()
            raise SimulatedCrashError

    monkeypatch.setattr(State, "commit", commit_and_crash)
    assert list_alerts(site.run_until(3.5)) == []
    assert list_alerts(site.run_until(4.5)) == [("air", "raised", "14:00"), ("sensor", "raised", "14:00")]


def score_after_switch(directory, old_offset):
    """Return the adaptation state of a model that replaces another after it has stored its forecasts."""
    site, close_hour = SimulatedSite(directory), forecast_jobs.ForecastJobs.close_hour
    models = [Model(build_tiny_model(offset)) for offset in (old_offset, 1)]

    def close_with_switch(jobs, hour):
        for _ in close_hour(jobs, hour):
            if len(models) == 2 or (models and jobs._state.forecasts.get_set("a", hour)):
                jobs.switch_model(models.pop(0))
            yield

    site.send(stream_readings("a", (0, 8)))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(forecast_jobs.ForecastJobs, "close_hour", close_with_switch)
        site.run_until(7.5)
    with site.open_state() as state:
        assert state.values.first_scored_origin == NOON
        return state.sensors.read_adaptation("pm25")[0].tolist()


def test_a_model_is_not_scored_on_the_forecasts_of_its_predecessor(tmp_path):
    assert score_after_switch(tmp_path / "accurate", 0) == score_after_switch(tmp_path / "biased", 20)


def replay_two_episodes(directory, step_seconds):
    """Deliver a day of readings at once, while each step of a close takes `step_seconds`."""

    def get_pm25(time):
        return (90 if (time - NOON) // HOUR in (1, 7) else 3) + time % 7 / 10

    site = SimulatedSite(directory)
    site.send(
        item._replace(arrival=NOON + DAY) for item in stream_readings("a", (0, 9), 600, get_pm25=get_pm25)
    )
    site.wait_until(24)
    with pytest.MonkeyPatch.context() as monkeypatch:
        call_between_steps(monkeypatch, "close_hour", lambda _: site.agent.clock.advance(step_seconds))
        monkeypatch.setattr(loop, "JOB_SLICE", 0)
        return list_alerts(site.run_until(24.02))


def test_slow_closes_keep_the_alerts_of_a_replay_in_order(tmp_path):
    expected = replay_two_episodes(tmp_path / "fast", 0)
    assert [state for _, state, _ in expected] == ["raised", "cleared", "raised"]
    assert replay_two_episodes(tmp_path / "slow", 1) == expected


def test_a_clock_step_that_is_reverted_during_a_close_is_noticed(tmp_path, monkeypatch):
    site, close_hour = SimulatedSite(tmp_path, is_synchronized=True), forecast_jobs.ForecastJobs.close_hour

    def close_with_clock_steps(jobs, hour):
        monkeypatch.setattr(forecast_jobs.ForecastJobs, "close_hour", close_hour)
        steps = close_hour(jobs, hour)
        yield next(steps)
        site.agent.clock.now += 365 * DAY
        site.send([Message(site.time, "a", None, {"pm25": 3})])
        site.agent.clock.advance(loop.TICK_INTERVAL)
        yield from (None, None)  # the tick is deferred by an iteration
        site.agent.clock.now -= 365 * DAY
        yield from steps

    monkeypatch.setattr(loop, "JOB_SLICE", 0)
    monkeypatch.setattr(forecast_jobs.ForecastJobs, "close_hour", close_with_clock_steps)
    site.send(stream_readings("a", (0, 4)))
    assert site.run_until(3.5).list_origins("a") == [0, 1, 2]
