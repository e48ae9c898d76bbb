"""The operator's commands, against a real broker and real agents."""

import itertools
import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest

from hazecast_edge.updates.manifest import compute_sha256
from tests.support.agents import connect_mqtt, send_reading
from tests.support.devices import FIRST_MODEL, START, Device, send_hours
from tests.support.models import build_tiny_model
from tests.support.releases import Operator

STABLE, CANDIDATE = build_tiny_model(0.1, padding=200_000), build_tiny_model(0.2, padding=200_000)
MAX_READINGS = 6000


@contextmanager
def stream_readings(url):
    """Publish 20 readings a second while the block runs, and yield the growing list of their numbers."""
    sent, stop_event = [], threading.Event()

    def publish_readings():
        with connect_mqtt(url) as client:
            for number in itertools.takewhile(lambda _: not stop_event.wait(0.05), range(MAX_READINGS)):
                send_reading(client, f"sensor{number % 3}", START + 60 * number, pm25=15 + number % 7)
                sent.append(number)

    publisher = threading.Thread(target=publish_readings)
    publisher.start()
    try:
        yield sent
    finally:
        stop_event.set()
        publisher.join()


@pytest.mark.parametrize("count", [pytest.param(10, marks=[pytest.mark.long, pytest.mark.timeout(900)]), 4])
def test_a_staged_rollout_and_a_rollback_reach_all_and_lose_no_reading(operator, tmp_path, count):
    devices = [
        Device(tmp_path / f"d{index}", operator.url, operator.public, f"d{index}") for index in range(count)
    ]
    canary, late_canary, stable_device = devices[:3]
    offline_devices = devices[3::2]

    def wait_for_models(model, targets):
        for device in targets:
            device.wait_for_model(model)

    with ExitStack() as stack:
        for device in devices:
            stack.enter_context(device)
        with stream_readings(operator.url) as sent:
            assert operator.publish(STABLE, "--wait").count("accepted") == count
            for device in (late_canary, *offline_devices):
                device.kill()

            operator.publish(CANDIDATE, "--to", "d0,d1")
            late_canary.start()
            wait_for_models(CANDIDATE, [canary, late_canary])
            assert stable_device.is_serving(STABLE)

            late_canary.stop()
            output = operator.publish(CANDIDATE, "--wait")
            assert output.count("offline") == 1 + len(offline_devices)
            assert output.count("accepted") == count - 1 - len(offline_devices)
            assert set(operator.take_snapshot().chunk_counts) == {compute_sha256(CANDIDATE)}
            for device in offline_devices:
                device.start()
            wait_for_models(CANDIDATE, offline_devices)

            canary.kill()
            assert "back to model" in operator.run("rollback", "--wait")
            canary.start()
            late_canary.start()
            wait_for_models(STABLE, devices)

        for device in devices:
            device.wait_for_status(readings_accepted=len(sent))
        assert len(sent) > 50
        fleet = operator.get_fleet_status()
        assert [fleet[device.name]["model_sha256"] for device in devices] == [compute_sha256(STABLE)] * count


def test_a_fresh_device_catches_up_after_staging_and_key_rotations(operator, tmp_path):
    second, third = (Operator(tmp_path / name, operator.url) for name in ("second", "third"))
    operator.publish(STABLE)
    operator.publish(CANDIDATE, "--to", "canary")
    operator.run("keys", "rotate", second.key)
    second.run("keys", "rotate", third.key)
    with (
        Device(tmp_path / "a", operator.url, operator.public, "canary") as oldest_image,
        Device(tmp_path / "b", operator.url, third.public, "roof") as newest_image,
    ):
        assert oldest_image.wait_for_verdict("accepted", "serving")["keys"] == [third.signer.key]
        assert oldest_image.is_serving(CANDIDATE)
        newest_image.wait_for_model(STABLE)
        assert "was revoked" in operator.run("rollback", status=1)

        shutil.rmtree(tmp_path / "workstation")  # a new machine, with nothing but the key
        assert "canary: accepted" in third.run("rollback", "--wait")
        assert oldest_image.is_serving(STABLE)
        assert third.run("rollback", "--wait").count("serving the configured model") == 2
        assert oldest_image.is_serving(FIRST_MODEL)
        assert "refused" not in oldest_image.read_log() + newest_image.read_log()


def test_a_refused_release_is_withdrawn_so_a_replaced_card_gets_the_previous_one(operator, tmp_path):
    with Device(tmp_path / "old", operator.url, operator.public) as device:
        send_hours(operator.url, range(50))
        device.wait_for_status(forecasts_issued=49)
        operator.publish(STABLE)
        shutil.rmtree(tmp_path / "workstation")  # the previous model is only on the broker
        assert "Withdrawing" in operator.publish(build_tiny_model(25), status=3)
        assert operator.get_fleet_status()["roof"]["verdict"]["outcome"] == "refused"
    with Device(tmp_path / "new", operator.url, operator.public) as device:
        assert device.wait_for_verdict("accepted")["model_sha256"] == compute_sha256(STABLE)
        operator.run("rollback", "--wait")  # as a script does after a failure; it goes back no further
        assert device.is_serving(STABLE)
