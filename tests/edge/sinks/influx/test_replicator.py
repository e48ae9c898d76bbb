"""Convergence of the bucket to the state, on a real InfluxDB 1.6 and on fakes of later versions."""

from dataclasses import replace
from datetime import UTC
from types import SimpleNamespace
from urllib.request import urlopen

import numpy as np
import pytest

from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.config.sensors import Exclusion, SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.ingest.backfill import influx_reader
from hazecast_edge.net.influx_query import InfluxQueryClient
from hazecast_edge.sinks.influx.bucket_verifier import BucketVerifier
from hazecast_edge.sinks.influx.influx_transport import InfluxTransport, MissingBucketError
from hazecast_edge.sinks.influx.influx_writer import InfluxWriter
from hazecast_edge.sinks.influx.replicator import Replicator
from hazecast_edge.storage.rescreening import rescreen_hours
from tests.support.fake_influx import FakeInfluxVersion
from tests.support.forecasts import ORIGIN, make_forecast_batch
from tests.support.servers import InfluxDB

SENSORS = ("Anna's roof, a=b\\c", "yard")
LEADS = (1, 24, 96)


class Site:
    """A state and a replicator. `replicate_rows` stores the progress, as the sink does."""

    def __init__(self, state, url, prefix="hazecast", **settings):
        self.state, self.hour_count = state, len(state.hours.list_hours())
        self.config = Config(prefix=prefix, influx=InfluxConfig(url, "air", leads=LEADS, **settings))
        state.outbox.set_target("air")
        transport = InfluxTransport(self.config.influx)
        verifier = BucketVerifier(InfluxQueryClient(self.config.influx), self.config)
        self.replicator = Replicator(
            self.config, UTC, state.outbox, transport, InfluxWriter(transport), verifier, lambda _: None
        )

    def add_hours(self, count):
        start = ORIGIN + self.hour_count * HOUR
        values = np.random.default_rng(start).uniform(10, 14, (len(SENSORS), count, 2)).astype(np.float32)
        table = HourlyTable(start, SENSORS, ("pm25", "temperature"), values)
        rescreen_hours(self.state, self.config, self.state.hours.merge_raw(table, True))
        for origin in table.hours.tolist():
            self.state.forecasts.add_batch(make_forecast_batch(dict.fromkeys(SENSORS, 5), origin=origin), "0")
        self.hour_count += count
        return self

    def exclude_hours(self, first, end):
        period = Exclusion(format_time(ORIGIN + first * HOUR), format_time(ORIGIN + end * HOUR))
        config = Config(sensors={SENSORS[0]: SensorConfig(exclude=(period,))})
        rescreen_hours(self.state, config, self.state.hours.list_hours())

    def replicate_rows(self, is_scan_due=False):
        """Return the alarms that are raised."""
        results = list(self.replicator.replicate_rows(self.state, is_scan_due))
        self.expired_count = sum(result.expired_count for result in results)
        for table, progress in self.replicator.progress.items():
            self.state.outbox.set_cursor(table, progress.confirmed_id)
        self.state.outbox.set_stale_hours(sorted(self.replicator.stale_hours))
        return {subject: message for subject, message in self.replicator.get_alarms().items() if message}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with InfluxDB(tmp_path_factory.mktemp("influxdb")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.query("DROP DATABASE air; CREATE DATABASE air")
    return shared_server


def write_line(server, line):
    urlopen(f"{server.url}/write?db=air&precision=s", line.encode(), timeout=60).close()


def count_values(server, measurement, field, site=""):
    return len(server.query(f"SELECT {field} FROM {measurement} WHERE site = '{site}' AND sensor != ''"))


def assert_complete(server, site):
    row_count = site.hour_count * len(SENSORS)
    assert (
        count_values(server, "observation", "pm25") == count_values(server, "decision", "pm25") == row_count
    )
    assert count_values(server, "forecast", "p50") == row_count * len(LEADS)
    assert site.state.outbox.count_pending() == 0


def test_a_type_conflict_raises_an_alarm_and_is_resent_after_the_repair(server, state):
    write_line(server, f"forecast,city=x mean=3i {ORIGIN + 24 * HOUR}")
    site = Site(state, server.url).add_hours(40)
    assert "field type conflict" in site.replicate_rows()["influx"]
    assert (state.outbox.count_pending(), site.expired_count) == (80, 0)
    assert "influx" in site.add_hours(1).replicate_rows()
    assert count_values(server, "decision", "pm25") == 82  # other measurements are not blocked
    site = Site(state, server.url)  # a restart
    assert "influx" in site.replicate_rows()
    server.query("DROP MEASUREMENT forecast")
    assert site.replicate_rows() == {}
    assert_complete(server, site)


@pytest.mark.parametrize("version", ["2", "3", "cloud"])
def test_a_type_conflict_converges_on_later_versions(server, state, version):
    with FakeInfluxVersion(version, server) as fake:
        fake.conflict_prefix = "forecast,"
        site = Site(state, fake.url, org="town").add_hours(3)
        assert "rejects points of forecast " in site.replicate_rows()["influx"]
        fake.conflict_prefix = None
        assert site.replicate_rows() == {}
    assert_complete(server, site)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP DATABASE air; CREATE DATABASE air",
        "DROP MEASUREMENT forecast",
        "DROP MEASUREMENT observation",
        f"DELETE WHERE time > {ORIGIN + 20 * HOUR}s",  # like a restored backup
    ],
)
def test_a_loss_is_refilled_before_the_next_write(server, state, statement):
    site = Site(state, server.url).add_hours(40)
    site.replicate_rows()
    server.query(statement)
    assert site.add_hours(1).replicate_rows() == {}
    assert_complete(server, site)


def test_the_scan_finds_a_loss_in_the_middle(server, state):
    site = Site(state, server.url).add_hours(70)
    site.replicate_rows()
    server.query(f"DELETE FROM decision WHERE time = {ORIGIN + 40 * HOUR}s")
    assert [site.replicate_rows(is_scan_due=True) for _ in range(2)] == [{}, {}]
    assert_complete(server, site)


def test_an_intact_bucket_receives_no_writes(server, state):
    with FakeInfluxVersion("2", server) as fake:
        site = Site(state, fake.url, "town, north", org="town").add_hours(70)
        site.exclude_hours(3, 5)
        site.replicate_rows()
        fake.requests.clear()
        assert [site.replicate_rows(is_scan_due=True) for _ in range(4)] == [{}] * 4
    assert fake.requests == []


def test_a_missing_bucket_is_refilled_without_verification(server, state):
    site = Site(state, server.url, verify=False).add_hours(3)
    site.replicate_rows()
    server.query("DROP DATABASE air")
    with pytest.raises(MissingBucketError):
        site.add_hours(1).replicate_rows()
    server.query("CREATE DATABASE air")
    assert site.replicate_rows() == {}
    assert_complete(server, site)


def test_expired_points_are_counted_once_and_are_no_loss(server, state):
    with FakeInfluxVersion("cloud", server) as fake:
        fake.retention_start = ORIGIN + 200 * HOUR
        site = Site(state, fake.url, "town").add_hours(4)
        assert (site.replicate_rows(), site.expired_count) == ({}, 4 * len(SENSORS) * (len(LEADS) + 2))
        fake.requests.clear()
        assert (site.replicate_rows(is_scan_due=True), site.expired_count) == ({}, 0)
    assert {len(request.lines) for request in fake.requests} == {1}


@pytest.mark.parametrize("prefix", ["hazecast", "north"])
def test_an_excluded_hour_loses_only_its_withheld_fields(server, state, prefix):
    tag, other_tag = ("", "north") if prefix == "hazecast" else ("north", "")
    site = Site(state, server.url, prefix).add_hours(6)
    other_series = "observation,sensor=Anna's\\ roof\\,\\ a\\=b\\c" + (",site=north" if other_tag else "")
    write_line(server, f"{other_series} pm25=99 {ORIGIN + 2 * HOUR}")
    site.replicate_rows()
    site.exclude_hours(2, 4)
    assert site.replicate_rows() == {}
    assert count_values(server, "observation", "pm25", tag) == 10
    assert count_values(server, "observation", "pm25_raw", tag) == 12
    assert count_values(server, "observation", "pm25", other_tag) == 1


def test_the_scan_deletes_values_that_an_earlier_release_left(server, state):
    site = Site(state, server.url, verify=False).add_hours(6)
    site.replicate_rows()
    site.exclude_hours(2, 4)
    site.replicate_rows()
    assert count_values(server, "observation", "pm25") == 12
    assert Site(state, server.url).replicate_rows(is_scan_due=True) == {}
    assert count_values(server, "observation", "pm25") == 10


@pytest.mark.parametrize(("version", "cause"), [("2", "403"), ("3", "InfluxDB 3"), ("cloud", "405")])
def test_an_undeletable_value_raises_an_alarm_until_it_is_gone(server, state, version, cause):
    with FakeInfluxVersion(version, server) as fake:
        fake.can_delete = version != "2"
        site = Site(state, fake.url, org="town").add_hours(6)
        site.replicate_rows()
        site.exclude_hours(2, 4)
        assert cause in site.replicate_rows()["influx_stale"]
        site = Site(state, fake.url, org="town")
        assert "in 2 hours" in site.replicate_rows(is_scan_due=True)["influx_stale"]
        server.query("DROP MEASUREMENT observation")
        assert site.replicate_rows(is_scan_due=True) == {}
    assert count_values(server, "observation", "pm25") == 10


def test_a_write_only_login_raises_an_alarm_but_blocks_nothing(server, state):
    with FakeInfluxVersion("2", server) as fake:
        fake.can_read = False
        site = Site(state, fake.url, org="town")
        site.add_hours(2).replicate_rows()
        assert "verify = false" in site.add_hours(1).replicate_rows()["influx_verification"]
        assert_complete(server, site)
        assert Site(state, fake.url, org="town", verify=False).replicate_rows(is_scan_due=True) == {}


def test_discarded_writes_raise_an_alarm(server, state):
    with FakeInfluxVersion("2", server) as fake:
        fake.respond = lambda _: None
        site = Site(state, fake.url, org="town").add_hours(2)
        site.replicate_rows()
        assert "does not return them" in site.replicate_rows(is_scan_due=True)["influx_verification"]


@pytest.mark.parametrize(("version", "marker_count"), [("2", 0), ("3", 1), ("cloud", 1)])
def test_the_empty_site_matches_on_every_version_without_duplicates(server, state, version, marker_count):
    with FakeInfluxVersion(version, server) as fake:
        for _ in range(2):
            site = Site(state, fake.url, org="town").add_hours(2)
            assert site.replicate_rows(is_scan_due=True) == {}
        client = InfluxQueryClient(site.config.influx)
        for measurement, row_count in (("observation", 8), ("decision", 8), ("forecast", 24)):
            (series,) = client.run_query(f"SELECT * FROM {measurement} WHERE site = ''")
            assert len(series.values) == row_count
            assert len(server.query(f"SELECT * FROM {measurement}")) == row_count + marker_count


def test_reading_stays_under_the_file_limit_of_version_3(server, state, monkeypatch):
    monkeypatch.setattr(influx_reader, "time", SimpleNamespace(time=lambda: ORIGIN + 200 * HOUR))
    with FakeInfluxVersion("3", server) as fake:
        site = Site(state, fake.url).add_hours(100)
        site.replicate_rows()
        fake.max_query_hours = 20
        rows = influx_reader.InfluxReader(site.config.influx).iter_observations(None)
        assert [hour for (hour, sensor, _) in rows if sensor == "yard"] == state.hours.list_hours()
        assert "--query-file-limit" in site.replicate_rows(is_scan_due=True)["influx_verification"]


def test_a_dropped_measurement_of_another_target_is_refilled(server, state):
    site = Site(state, server.url).add_hours(3)
    for origin in (ORIGIN, ORIGIN + HOUR, ORIGIN + 2 * HOUR):
        batch = make_forecast_batch({"yard": 40}, origin=origin)
        state.forecasts.add_batch(replace(batch, target=TARGETS["no2"]), "0")
    assert site.replicate_rows() == {}
    server.query("DROP MEASUREMENT forecast_no2")
    assert site.replicate_rows(is_scan_due=True) == {}
    assert [row["p50"] for row in server.query("SELECT p50 FROM forecast_no2")] == [40] * 3 * len(LEADS)
    assert_complete(server, site)
