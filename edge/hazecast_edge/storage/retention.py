"""Deletes old readings, forecasts and outlooks, by age and to stay under the size limit."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from hazecast_edge.common.steps import Steps
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage.state import State

if TYPE_CHECKING:
    from hazecast_edge.config.site import RetentionConfig

type DeletionHook = Callable[[int], Iterable[None]]  # takes the end of the readings to delete; returns steps


def prune_state(
    state: State,
    retention: RetentionConfig,
    closed_hour: int,
    is_clock_reliable: bool = True,
    before_deletion: DeletionHook = lambda _: (),
) -> Steps[None]:
    """Apply `retention`. Forecasts that InfluxDB has not received are deleted only at the size limit."""
    now = _get_reference_time(state, closed_hour)

    def get_cutoff(days: float) -> int:
        if is_clock_reliable:
            return now - round(days * 24) * HOUR
        # Sensors set the time, so count stored hours: no jump of their clocks can expire anything.
        query = "SELECT hour FROM hours WHERE hour <= ? ORDER BY hour DESC LIMIT 1 OFFSET ?"
        return int((state.db.execute(query, (closed_hour, round(days * 24))).fetchone() or [0])[0])

    yield from delete_readings(state, get_cutoff(retention.readings_days), before_deletion)
    sent_id = state.outbox.get_cursor("forecasts") if state.outbox.enabled else None
    # The unary + makes SQLite use the index on origin, not the one on id.
    state.db.execute(
        "DELETE FROM forecasts WHERE origin < ? AND +id <= coalesce(?, id)",
        (get_cutoff(retention.forecasts_days), sent_id),
    )
    yield

    def is_over_limit() -> bool:
        query = "SELECT (page_count - freelist_count) * page_size"
        query += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        return bool(state.db.execute(query).fetchone()[0] > retention.max_megabytes * 1e6)

    # In order of increasing loss: sent forecasts, readings of closed hours, unsent forecasts, outlooks.
    while sent_id and is_over_limit() and _delete_oldest_forecasts(state, closed_hour, sent_id):
        yield
    while is_over_limit() and (hour := _find_first_reading_hour(state, closed_hour)) < closed_hour:
        yield from delete_readings(state, hour + HOUR, before_deletion)
    while is_over_limit() and (deleted_count := _delete_oldest_forecasts(state, closed_hour, None)):
        state.counters.increment("outbox_dropped", 0 if sent_id is None else deleted_count)
        yield
    statement = "DELETE FROM outlooks WHERE issued = (SELECT min(issued) FROM outlooks) AND issued < ?"
    while is_over_limit() and state.db.execute(statement, (closed_hour - 5 * DAY,)).rowcount:
        yield


def _get_reference_time(state: State, closed_hour: int) -> int:
    """Return the time that ages are measured from: the data's, so that replayed history is kept too.

    A forward jump counts only after six stored hours confirm it, so a briefly wrong clock expires nothing.
    """
    query = "SELECT hour FROM hours WHERE hour <= ? ORDER BY hour DESC LIMIT 6"
    hours = [hour for (hour,) in state.db.execute(query, (closed_hour,))] or [closed_hour]
    return int(hours[-1]) + (len(hours) - 1) * HOUR


def delete_readings(state: State, end: int, before_deletion: DeletionHook = lambda _: ()) -> Steps[None]:
    """Delete the readings before `end`, each part after `before_deletion`. A part may split an hour."""
    while True:
        yield from before_deletion(end)
        state.values.readings_start = max(end, state.values.readings_start)
        state.values.is_deleting_readings = has_more = state.readings.delete_oldest(end)
        if not has_more:
            return
        yield


def _find_first_reading_hour(state: State, closed_hour: int) -> int:
    (time,) = state.db.execute("SELECT min(time) / 1000000 FROM readings").fetchone()
    return closed_hour if time is None else int(time - (time - closed_hour) % HOUR)


def _delete_oldest_forecasts(state: State, closed_hour: int, max_id: int | None) -> int:
    query = "SELECT id FROM forecasts WHERE id <= coalesce(?, id) AND +origin < ? ORDER BY id LIMIT 32"
    return state.db.execute(f"DELETE FROM forecasts WHERE id IN ({query})", (max_id, closed_hour)).rowcount
