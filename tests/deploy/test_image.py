"""Builds the Dockerfile with buildah, and runs the compose file's `agent` and `retrain` with podman.

The containers share this computer's network, where real Mosquitto and InfluxDB replace the bundled ones.
"""

import json
import secrets
import shutil
import subprocess
import time

import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.times import DAY
from hazecast_trainer.demo.simulation import simulate_site
from tests.deploy.test_compose import directory, load_services  # noqa: F401
from tests.support.agents import connect_mqtt, receive_message, send_reading
from tests.support.debian_root import BASE_IMAGE, build_base_image, require_programs
from tests.support.servers import ROOT, find_free_port, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]


def run_podman(*arguments):
    # Unlike crun, runc supports hybrid cgroups.
    result = subprocess.run(["podman", "--runtime=runc", *arguments], capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_image(service, tag):
    arguments = service["build"].get("args", {}) | {"BASE": BASE_IMAGE}
    options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    options += ["--isolation=chroot", "--quiet", "--tag", tag, "--file", service["build"]["dockerfile"]]
    subprocess.run(["buildah", "build", *options, "."], cwd=ROOT, check=True)


def get_run_options(service, project):
    """Return the options of `podman run` for the compose `service`, with volumes named after `project`."""
    options = ["--network=host", "--add-host=host.docker.internal:127.0.0.1", "--memory=2g"]
    options += ["--ulimit=nofile=1024", "--ulimit=nproc=4096"]  # podman's defaults can exceed the hard limits
    options += [f"--init={service['init']}", f"--read-only={service['read_only']}", "--read-only-tmpfs=false"]
    for key in ("cap_drop", "security_opt", "tmpfs"):
        options += [f"--{key.replace('_', '-')}={value.removesuffix(':true')}" for value in service[key]]
    options += [f"--env={name}={value}" for name, value in service["environment"].items()]
    for mount in service["volumes"]:
        source = mount["source"] if mount["type"] == "bind" else f"{project}-{mount['source']}"
        options.append(f"--volume={source}:{mount['target']}:{'ro' if mount.get('read_only') else 'rw'}")
    if entrypoint := service["entrypoint"]:
        options.append(f"--entrypoint={json.dumps(entrypoint)}")
    return options


@pytest.fixture
def project(tmp_path):
    """Yield the prefix of this test's images and volumes, which is also the agent's container name."""
    require_programs("podman", "runc")
    build_base_image(tmp_path / "base")
    yield (name := f"hazecast-test-{secrets.token_hex(4)}")
    run_podman("rm", "--force", "--ignore", name)
    run_podman("volume", "rm", "--force", f"{name}-state", f"{name}-operator")
    run_podman("rmi", "--force", f"{name}-agent", f"{name}-retrain")
    shutil.rmtree(tmp_path / "base", ignore_errors=True)


def test_the_agent_forecasts_and_the_job_retrains(directory, project, mosquitto, influxdb):  # noqa: F811
    services = load_services(directory, f"mqtt://host.docker.internal:{mosquitto.port}", profile="retrain")
    agent, job = (
        [*get_run_options(services[name], project), f"{project}-{name}"] for name in ("agent", "retrain")
    )
    for name in ("agent", "retrain"):
        build_image(services[name], f"{project}-{name}")
    page_address = f"127.0.0.1:{find_free_port()}"

    def replace_addresses(words):
        addresses = {"0.0.0.0:8096": page_address, "http://influxdb:8086": influxdb.url}
        return [addresses.get(word, word).replace("127.0.0.1:8096", page_address) for word in words]

    def get_status():
        return json.loads(run_podman("exec", project, "hazecast-edge", "status", "--json"))

    (directory / "site/signing.pub").write_text(run_podman("run", "--rm", *job, "public-key"))
    with (directory / "site/site.toml").open("a") as file:
        file.write('\n[updates]\ntrust = ["signing.pub"]\n')
    table = simulate_site(days=40, sensor_count=1, start=int(time.time()) - 41 * DAY).table
    write_hourly_csv(directory / "site/history.csv", [table])
    run_podman("run", "--rm", *agent, "import", "/etc/hazecast/history.csv")

    run_podman("run", "--detach", "--name", project, *agent, *replace_addresses(services["agent"]["command"]))
    logs_command = ["podman", "logs", project]
    wait_until(lambda: b"Listening to" in subprocess.run(logs_command, capture_output=True).stderr)
    with connect_mqtt(mosquitto.url) as client:
        client.subscribe("hazecast/forecasts/garden")
        send_reading(client, "garden", None, pm25=14.2)
        receive_message(client)
    wait_until(lambda: influxdb.query("SHOW MEASUREMENTS"), "the imported hours in InfluxDB")
    run_podman("exec", project, *replace_addresses(services["agent"]["healthcheck"]["test"][1:]))
    assert "New against serving" in run_podman("run", "--rm", *job, "--trials", "1")

    run_podman("stop", project)
    assert run_podman("inspect", "--format={{.State.ExitCode}}", project) == "0\n"
    run_podman("start", project)
    assert get_status()["readings_accepted"] == 1
