import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from hazecast_edge.storage import state
from tests.support.commands import hazecast_edge
from tests.support.corruption import corrupt_pages, find_pages
from tests.support.traffic import Traffic, assert_matches_reference

TRAFFIC = Traffic()


def stop_halfway(agent, mosquitto):
    """Stop `agent` after six hours, and queue the other six in its session on the broker."""
    TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(0, 6))
    agent.wait_for_status(closed_hour=TRAFFIC.format_hour(5), outbox_pending=0)
    agent.stop()
    TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(6, 12))


def test_a_database_that_cannot_be_opened_is_salvaged_completely(agent, mosquitto, influxdb):
    with agent:
        stop_halfway(agent, mosquitto)
        with state.open_writer(agent.state) as database:
            marks = [{"key": "k", "audience": "", "taken": True, "sequence": 7}]
            database.values.update_state |= {"marks": marks}
            database.commit()
        corrupt_pages(agent.state, [1])
        corrupt_bytes = (agent.state / "state.db").read_bytes()
        message = hazecast_edge("status", "--state", agent.state, status=1)
        assert "is damaged" in message
        assert "Start the agent" in message

        agent.start()
        assert_matches_reference(agent, influxdb, TRAFFIC)
        assert "found damaged" in hazecast_edge("status", "--state", agent.state)
        with state.open_reader(agent.state) as database:
            assert database.values.update_state["marks"] == marks
        assert (agent.state / "damaged-1/state.db").read_bytes() == corrupt_bytes
        shutil.rmtree(agent.state / "damaged-1")
        assert agent.get_status()["alarms"] == {}


def test_corruption_in_an_unused_table_is_detected(agent, mosquitto, influxdb):
    with agent:
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(0, 6))
        agent.wait_for_status(closed_hour=TRAFFIC.format_hour(5), outbox_pending=0)
        agent.stop()
        corrupt_pages(agent.state, find_pages(agent.state, "outlooks"))
        agent.start()
        agent.wait_for_log("Set the damaged database aside")
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(6, 12))
        assert_matches_reference(agent, influxdb, TRAFFIC)


def test_a_corrupt_row_and_a_lost_hours_table_are_recovered(agent, mosquitto, influxdb):
    with agent:
        stop_halfway(agent, mosquitto)
        with closing(sqlite3.connect(agent.state / "state.db")) as connection, connection:
            connection.execute("UPDATE facts SET value = '\x7f' WHERE name = 'clock'")
        corrupt_pages(agent.state, find_pages(agent.state, "hours"))
        agent.start()
        assert_matches_reference(agent, influxdb, TRAFFIC)  # hours are recomputed from readings


def test_live_backups_are_consistent_and_restore_a_lost_state(agent, mosquitto, influxdb, tmp_path):
    traffic, backup, hour_counts = Traffic(3, 12, 60), tmp_path / "backup.zip", []
    with agent, ThreadPoolExecutor(1) as executor:
        for hours in ((0, 3), (3, 6)):
            publishing = executor.submit(traffic.publish, mosquitto.url, traffic.get_closing_messages(*hours))
            while not (publishing.done() and hour_counts and hour_counts[-1] == hours[1]):
                hazecast_edge("backup", "--state", agent.state, "--out", backup)
                hazecast_edge("restore", backup, "--state", tmp_path / "restored")
                with state.open_reader(tmp_path / "restored") as restored:  # a consistent snapshot
                    (reading_count,) = restored.db.execute("SELECT count(*) FROM readings").fetchone()
                    hour_counts.append(len(restored.hours.list_hours()))
                    assert reading_count == restored.counters.get_totals()["readings_accepted"]
                    assert 3 * hour_counts[-1] == restored.counters.get_totals()["forecasts_issued"]
        assert "already running" in hazecast_edge("restore", backup, "--state", agent.state, status=1)

        agent.stop()
        shutil.rmtree(agent.state)
        traffic.publish(mosquitto.url, traffic.get_closing_messages(6, 12))
        hazecast_edge("restore", backup, "--state", agent.state)
        agent.start()
        assert_matches_reference(agent, influxdb, traffic)
