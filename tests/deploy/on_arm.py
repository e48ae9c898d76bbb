"""Run by .ci/arm, which creates the directory that HAZECAST_ARM names."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from hazecast_edge.storage import state
from tests.support.servers import ROOT, InfluxDB, Mosquitto, find_program
from tests.support.traffic import Traffic, assert_complete, create_agent

TRAFFIC = Traffic(3, 30, 2)
# Always name the CPU: qemu's default has instructions that a Pi lacks, which would hide a crash.
CPU_PARTS = {"cortex-a72": "0xd08", "cortex-a53": "0xd03"}
MODELS = {"starter": "starter", "trained": ROOT / "tests/formats/1/model.onnx"}


def prepare_emulator(cpu):
    """Return the command of a Python on `cpu`. Write an ARM /proc/cpuinfo: ONNX Runtime crashes on x86's."""
    arm_directory = Path(os.environ["HAZECAST_ARM"])
    core_info = "Features\t: fp asimd crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    core_info += f"CPU part\t: {CPU_PARTS[cpu]}"
    cores = (f"processor\t: {number}\n{core_info}\n\n" for number in range(os.cpu_count()))
    (arm_directory / "root/proc/cpuinfo").write_text("".join(cores))
    qemu = find_program("qemu-aarch64-static", "qemu-user-static")
    return [
        qemu,
        "-cpu",
        cpu,
        "-L",
        arm_directory / "root",
        "-E",
        f"PYTHONPATH={arm_directory}/site",
        arm_directory / "python/bin/python3",
        "-S",
    ]


def compute_forecasts(directory, model, python=None):
    with Mosquitto(directory / "mosquitto") as broker, InfluxDB(directory / "influxdb") as influxdb:
        agent = create_agent(directory, broker.url, influxdb.url, "--model", model)
        agent.command[:1] = python or agent.command[:1]
        agent.wait_until = partial(agent.wait_until, timeout_seconds=500)  # emulation is slow
        with agent:
            TRAFFIC.publish(broker.url)
            assert_complete(agent, influxdb, TRAFFIC)
            maps = Path(f"/proc/{agent.process.pid}/maps").read_text()
    assert not python or "aarch64-linux-gnu.so" in maps
    with state.open_reader(agent.state) as database:
        return np.concatenate([batch.curve for batch in database.forecasts.iter_batches()])


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("model", MODELS)
def test_emulated_arm_forecasts_match_native_ones(tmp_path, model):
    native = compute_forecasts(tmp_path / "native", MODELS[model])
    for cpu in CPU_PARTS:
        emulated = compute_forecasts(tmp_path / cpu, MODELS[model], prepare_emulator(cpu))
        print(
            f"{model}, {cpu}: {native.size:,} values differ "
            f"by at most {np.abs(emulated - native).max():.2g} µg/m³"
        )
        # The trained model has trees, and a value within rounding of a split may go either way.
        assert np.mean(np.abs(emulated - native) <= 0.01) >= (0.99 if model == "trained" else 1)
        np.testing.assert_allclose(emulated, native, rtol=0.01, atol=0.01, equal_nan=False)
