"""The package, installed outside the checkout as users install it."""

import os
import shutil
import subprocess
import sys

import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import AgentProcess
from tests.support.servers import ROOT

pytestmark = pytest.mark.timeout(600)
UV = [sys.executable, "-m", "uv", "-q"]


def run_command(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def create_environment(directory, requirement):
    run_command(*UV, "venv", "--python", sys.executable, directory)
    run_command(
        *UV,
        "pip",
        "install",
        "--python",
        directory,
        "-c",
        ROOT / "constraints.txt",
        requirement,
        cwd=directory,
    )
    return directory / "bin"


def test_a_git_install_trains_a_model_that_a_wheel_install_runs(tmp_path, mosquitto, influxdb):
    source = tmp_path / "source"
    for name in ("edge", "trainer"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run_command(*git, *step)
    run_command(*UV, "build", "--wheel", "--out-dir", tmp_path, source)
    device = create_environment(tmp_path / "device", next(tmp_path.glob("*.whl")))
    workstation = create_environment(tmp_path / "workstation", f"hazecast[train] @ git+{source.as_uri()}")
    shutil.rmtree(source)

    installed = run_command(*UV[:-1], "pip", "freeze", "--python", device / "python").lower()
    assert "onnxruntime==" in installed
    assert not any(f"{name}==" in installed for name in ("scikit-learn", "onnx", "polars", "pandas"))

    history = tmp_path / "history.csv"
    model = tmp_path / "model.onnx"
    table = simulate_site(days=40, sensor_count=2).table
    write_hourly_csv(history, [table])
    run_command(workstation / "hazecast", "train", history, "--trials", 1, "--out", model, cwd=tmp_path)
    failed_command = subprocess.run([device / "hazecast", "inspect", history], capture_output=True, text=True)
    assert 'pip install ".[train]"' in failed_command.stderr

    write_hourly_csv(history, [table.slice_hours(table.end - 10 * 3600, table.end)])
    options = [
        "--broker",
        mosquitto.url,
        "--model",
        model,
        "--influx",
        influxdb.url,
        "--bucket",
        "air",
        "--grace",
        2,
    ]
    environment = os.environ | {"PYTHONSAFEPATH": "1"}
    with AgentProcess(tmp_path, *options, python=device / "python", environment=environment) as agent:
        run_command(workstation / "hazecast", "replay", history, "--broker", mosquitto.url, cwd=tmp_path)
        agent.wait_until(lambda: len(influxdb.query("SELECT p50 FROM forecast WHERE lead = '96'")) >= 8)
    assert "accepted" in run_command(device / "hazecast-edge", "status", "--state", agent.state)
