"""Response handling, tested against a fake that follows the documentation of InfluxDB 2 and 3."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.sinks.influx.access_check import check_influx
from hazecast_edge.sinks.influx.influx_transport import InfluxTransport, InfluxWriteError
from hazecast_edge.sinks.influx.influx_writer import InfluxWriter
from hazecast_edge.sinks.influx.line_protocol import Point, decode_line, escape_tag
from tests.support.fake_influx import FakeInflux, FakeInfluxVersion
from tests.support.servers import find_free_port

LINES = [f"forecast,lead=1,sensor=s{n} mean=1.5 {n}" for n in range(600)]


def create_writer(url, bucket="air", wait_for_quota=None, **settings):
    return InfluxWriter(InfluxTransport(InfluxConfig(url, bucket, **settings)), wait_for_quota)


def encode_lines(lines=LINES):
    return [f"{line}\n".encode() for line in lines]


def write_lines(fake, lines=LINES, **settings):
    return create_writer(fake.url, **settings).write_lines(encode_lines(lines))


def count_sent_lines(fake):
    return sum(len(request.lines) for request in fake.requests)


def test_v2_request_has_org_token_and_precision(monkeypatch):
    monkeypatch.setenv("HAZECAST_INFLUX_TOKEN", "t0ken")
    with FakeInflux() as fake:
        write_lines(fake, org="our town", gzip=True)
    (request,) = fake.requests
    assert request.path == "/api/v2/write"
    assert request.query == {"bucket": "air", "org": "our town", "precision": "s"}
    assert request.headers["Authorization"] == "Token t0ken"
    assert request.lines == LINES


def test_v1_request_uses_basic_authentication(monkeypatch):
    monkeypatch.setenv("HAZECAST_INFLUX_PASSWORD", "secret")
    with FakeInflux() as fake:
        write_lines(fake, username="agent")
    (request,) = fake.requests
    assert (request.path, request.query) == ("/write", {"db": "air", "precision": "s"})
    assert request.headers["Authorization"] == "Basic " + base64.b64encode(b"agent:secret").decode()


@pytest.mark.parametrize(("served_path", "org"), [("/write", "town"), ("/api/v2/write", None)])
def test_working_endpoint_is_detected_and_reused(served_path, org):
    with FakeInflux(lambda request: None if request.path == served_path else (404, "not found")) as fake:
        writer = create_writer(fake.url, org=org)
        writer.write_lines(encode_lines())
        writer.write_lines(encode_lines())
    assert [request.path == served_path for request in fake.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        (401, "TOKEN"),
        (403, "TOKEN"),
        (404, "Create it"),
        (500, "again"),
        (503, "again"),
        (0, "reach"),
    ],
)
def test_write_raises_with_a_remedy_when_no_line_is_accepted(status, remedy):
    with FakeInflux(lambda _: (status, "no")) as fake, pytest.raises(InfluxWriteError, match=remedy):
        write_lines(fake)
    assert len(fake.requests) < 15


def test_unreachable_server_is_reported():
    with pytest.raises(InfluxWriteError, match=r"Cannot reach InfluxDB at .*: Connection refused\."):
        create_writer(f"http://127.0.0.1:{find_free_port()}").write_lines(encode_lines())


def test_retry_after_header_is_propagated():
    with (
        FakeInflux(lambda _: (429, "", {"Retry-After": "42"})) as fake,
        pytest.raises(InfluxWriteError) as error,
    ):
        write_lines(fake)
    assert error.value.retry_after == 42


@pytest.mark.parametrize("status", [413, 0])
def test_oversized_batch_is_split(status):
    with FakeInflux(lambda request: (status, "") if len(request.lines) > 500 else None) as fake:
        assert write_lines(fake).is_complete
    assert fake.lines == set(LINES)


@pytest.mark.parametrize("status", [400, 422])
def test_rejected_lines_do_not_block_the_others(status):
    invalid = {LINES[0], LINES[333]}
    with FakeInflux(lambda request: (status, "bad") if invalid & set(request.lines) else None) as fake:
        result = write_lines(fake)
    assert fake.lines == set(LINES) - invalid
    assert result.rejections["forecast"].line.decode().strip() in invalid
    assert result.expired_count == 0


def test_a_conflicting_measurement_is_isolated_in_few_requests():
    conflicting = [line.replace("forecast", "forecast_no2") for line in LINES]
    with FakeInfluxVersion("3") as fake:
        fake.conflict_prefix = "forecast_no2,"
        result = write_lines(fake, conflicting + LINES)
    assert (fake.lines, list(result.rejections)) == (set(LINES), ["forecast_no2"])
    assert len(fake.requests) <= 6


def test_counted_points_beyond_retention_are_not_retried():
    with FakeInflux(lambda _: (400, "partial write: points beyond retention policy dropped=600")) as fake:
        assert write_lines(fake).expired_count == 600
    assert len(fake.requests) == 1


@pytest.mark.parametrize("expired_count", [1, 299, 599, 600])
def test_clouds_retention_boundary_is_found_by_binary_search(expired_count):
    with FakeInfluxVersion("cloud") as fake:
        fake.retention_start = expired_count
        result = write_lines(fake, LINES[::-1])
    assert (result.expired_count, result.rejections) == (expired_count, {})
    assert fake.lines == set(LINES[expired_count:])
    assert len(fake.requests) <= 14


def test_later_expired_batches_are_not_uploaded():
    with FakeInfluxVersion("cloud") as fake:
        fake.retention_start, writer = 600, create_writer(fake.url)
        assert [writer.write_lines(encode_lines()).expired_count for _ in range(5)] == [600] * 5
    assert count_sent_lines(fake) == 600 + 5 * 2


def test_a_429_repeats_only_the_throttled_request():
    def allow_two_requests(request):
        if len(fake.requests) % 3 == 0:
            return 429, "over quota", {"Retry-After": "7"}
        return (413, "too large") if len(request.lines) > 150 else None

    errors = []
    with FakeInflux(allow_two_requests) as fake:
        assert write_lines(fake, wait_for_quota=errors.append).is_complete
    assert fake.lines == set(LINES)
    assert ([error.retry_after for error in errors], len(fake.requests)) == ([7] * 3, 7 + 3)


def test_cloud_never_receives_a_v1_write(monkeypatch):
    monkeypatch.setenv("HAZECAST_INFLUX_TOKEN", "t0ken")
    with FakeInfluxVersion("cloud") as fake:
        assert write_lines(fake).is_complete
        with pytest.raises(InfluxWriteError, match="no database or bucket 'misspelt'"):
            write_lines(fake, bucket="misspelt")
        with pytest.raises(InfluxWriteError, match="requires HAZECAST_INFLUX_TOKEN"):
            write_lines(fake, username="agent")
    assert (fake.lines, fake.created_buckets) == (set(LINES), [])


@pytest.mark.parametrize("settings", [{}, {"org": "town"}, {"org": "town", "username": "agent"}])
def test_version_2_accepts_every_login(settings, monkeypatch):
    monkeypatch.setenv("HAZECAST_INFLUX_TOKEN", "t0ken")
    with FakeInfluxVersion("2") as fake:
        assert write_lines(fake, **settings).is_complete
    assert fake.lines == set(LINES)


@pytest.mark.parametrize("status", [400, 404])
def test_access_check_reports_unknown_org_but_not_empty_body(status, tmp_path):
    with FakeInflux(lambda _: (400, "writing requires points")) as fake:
        settings = InfluxConfig(fake.url, "air", "town")
        assert [result for result, _ in check_influx(settings, tmp_path)] == ["ok", "note"]
        fake.respond = lambda _: (status, 'organization name "town" not found')
        with pytest.raises(UserError, match=r"Check \[influx\] org"):
            list(check_influx(settings, tmp_path))


def test_access_check_fails_without_read_permission(tmp_path):
    with FakeInfluxVersion("2") as fake:
        fake.can_read = False
        *_, (result, message) = check_influx(InfluxConfig(fake.url, "air", "town"), tmp_path)
    assert result == "FAIL"
    assert "verify = false" in message


@given(st.text("ab,= \"'é", min_size=1), st.sampled_from(["", ",site=a\\ b\\,c,standard=us-2024"]))
def test_decoding_inverts_encoding(sensor, other_tags):
    line = f'decision,sensor={escape_tag(sensor)}{other_tags} pm25=1.5,category="Very poor, 2" 3600\n'
    fields = {"pm25": "1.5", "category": '"Very poor, 2"'}
    assert decode_line(line.encode()) == Point("decision", sensor, fields, 3600)
