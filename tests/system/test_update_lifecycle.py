"""What a device does with a model after accepting it."""

import pytest

from hazecast_edge.data.times import HOUR
from hazecast_edge.updates.manifest import compute_sha256, split_chunks
from tests.support.agents import connect_mqtt, send_reading
from tests.support.devices import FIRST_MODEL, START, Device, send_hours
from tests.support.models import build_tiny_model
from tests.support.releases import TOPICS

UPDATE = build_tiny_model(0.5, padding=150_000)


@pytest.fixture
def device(operator, tmp_path):
    with Device(tmp_path, operator.url, operator.public) as started_device:
        yield started_device


def test_a_restart_keeps_the_update_until_another_model_is_configured(operator, device):
    operator.publish_unchecked(UPDATE)
    device.wait_for_model(UPDATE)
    device.kill()
    device.start()
    assert device.is_serving(UPDATE)

    device.kill()
    device.model_file.write_bytes(configured_model := build_tiny_model(2))
    device.start()
    assert device.wait_for_verdict("returned", "another --model")["model_sha256"] == compute_sha256(
        configured_model
    )
    operator.publish_unchecked(UPDATE)
    device.wait_for_model(UPDATE)
    assert device.read_log().count("accepted") == 2  # the release on the broker did not override the choice


@pytest.mark.long
def test_a_model_corrupted_on_disk_is_downloaded_again(operator, device):
    operator.publish_unchecked(UPDATE)
    device.wait_for_model(UPDATE)
    device.kill()
    (model_path := device.state / "models" / f"{compute_sha256(UPDATE)}.onnx").write_bytes(UPDATE[:-1])
    device.start()
    device.wait_until(lambda: device.read_log().count("accepted") == 2)
    assert "damaged on this disk" in device.read_log()
    assert model_path.read_bytes() == UPDATE


def test_the_device_rolls_back_after_a_clear_loss_and_after_an_inference_error(operator, device):
    operator.publish_unchecked(UPDATE)
    device.wait_for_model(UPDATE)
    operator.publish_unchecked(inaccurate_model := build_tiny_model(25), backtest=False)
    device.wait_for_model(inaccurate_model)
    send_hours(operator.url, range(50))
    assert device.wait_for_verdict("returned", "clearly lost live")["model_sha256"] == compute_sha256(UPDATE)

    operator.publish_unchecked(failing_model := build_tiny_model(defect="fails live"))
    device.wait_for_model(failing_model)
    with connect_mqtt(operator.url) as client:
        for hour in range(50, 55):
            send_reading(client, "garden", START + hour * HOUR, pm25=300 + hour)
    assert device.wait_for_verdict("returned", "failed")["model_sha256"] == compute_sha256(UPDATE)
    device.wait_for_status(closed_hour="2025-01-03T05:00:00+00:00", readings_accepted=55, alarms={})

    device.kill()
    device.process, log = None, device.read_log()
    (device.state.parent / "agent.log").write_text(
        log.replace("Traceback", "")
    )  # the model's traceback is expected
    device.start()
    assert device.is_serving(UPDATE)


@pytest.mark.long
def test_a_download_resumes_from_its_valid_chunks_after_a_reconnect(operator, mosquitto, device):
    first, second, third = split_chunks(UPDATE)
    operator.publish_unchecked(UPDATE, chunks=[first, b"corrupt", third])
    device.wait_for_verdict("refused", "1 of the chunks")
    for index, chunk in enumerate([b"", second, b""]):
        operator.publish_retained(TOPICS.format_chunk_topic(compute_sha256(UPDATE), index), chunk)
    mosquitto.stop()
    mosquitto.start()
    device.wait_for_model(UPDATE)


def test_a_device_without_a_trusted_key_reports_status_but_accepts_no_release(operator, tmp_path):
    operator.publish_unchecked(UPDATE)
    with Device(tmp_path, operator.url, None) as device:
        send_hours(operator.url, range(9))
        report = device.wait_until(
            lambda: (roof := operator.get_fleet_status().get("roof")) and roof["skill"] and roof
        )
        assert (report["model_sha256"], report["keys"], report["verdict"]) == (
            compute_sha256(FIRST_MODEL),
            [],
            None,
        )
        assert (report["online"], report["sensors"], report["broken"]) == (True, 1, 0)
        assert report["skill"]["mae"] == report["skill"]["persistence_mae"] > 0
        assert "updates/" not in device.read_log()
