import signal
import subprocess
import sys

import pytest

from hazecast_edge.config.loader import load_config
from hazecast_edge.storage import state
from hazecast_edge.updates.update_manager import load_serving_model
from tests.support.crashing_agent import STEPS
from tests.support.devices import FIRST_MODEL, Device, send_hours
from tests.support.models import build_tiny_model
from tests.support.servers import ROOT

EVERY_STEP = pytest.param(list(STEPS), marks=pytest.mark.long, id="every step")
KEY_STEPS = pytest.param(["written", "recorded", "committed"], id="key steps")


def run_until_killed(step, device):
    command = [sys.executable, "-m", "tests.support.crashing_agent", step, *device.command[3:]]
    agent = subprocess.run(command, cwd=ROOT, timeout=90, capture_output=True, text=True)
    assert agent.returncode == -signal.SIGKILL, agent.stderr


def get_startup_model(device):
    """Return the bytes of the model that an agent would load, and assert that the state names it."""
    with state.open_writer(device.state) as database:
        model = load_serving_model(load_config(state=device.state, model=device.model_file), database.values)
        assert database.values.model_sha256 == model.sha256
        return model.data


@pytest.mark.parametrize("steps", [EVERY_STEP, KEY_STEPS])
def test_a_kill_leaves_the_old_model_or_the_new_one(operator, tmp_path, steps):
    device = Device(tmp_path, operator.url, operator.public)
    old_model = FIRST_MODEL
    for number, step in enumerate(steps, 1):
        new_model = build_tiny_model(number, padding=150_000)
        operator.publish_unchecked(new_model)
        run_until_killed(step, device)
        if step in ("committed", "reported", "finished"):
            old_model = new_model
        assert get_startup_model(device) in ((old_model, new_model) if step == "pruning" else (old_model,)), (
            step
        )

    with device:
        device.wait_for_model(new_model)
        device.wait_until(
            lambda: not list((device.state / "models").glob("*.part")), "partial files to be deleted"
        )


@pytest.mark.long
def test_a_model_that_repeatedly_crashes_the_agent_is_rolled_back(operator, tmp_path):
    operator.publish_unchecked(new_model := build_tiny_model(1))
    with Device(tmp_path, operator.url, operator.public) as device:
        device.wait_for_model(new_model)
    send_hours(operator.url, range(3))
    for _ in range(3):
        assert device.is_serving(new_model)
        run_until_killed("forecasting", device)
    with device:
        device.wait_for_verdict("returned", "ended the agent 3 times")
        device.wait_for_status(forecasts_issued=2)
        assert device.is_serving(FIRST_MODEL)
