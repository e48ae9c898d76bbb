import json
import resource
import subprocess
import sys
import time
from urllib.request import urlopen

import pytest

from tests.support.servers import find_free_port, skip_or_fail
from tests.support.traffic import Traffic, assert_matches_reference

TRAFFIC = Traffic()


class SmallDisk:
    """An 8 MB tmpfs in a private mount namespace, which needs no root and is hidden from other processes."""

    def __init__(self, directory):
        self.directory = directory
        script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec cat'
        self.namespace_process = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", script, directory], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not self.namespace_process.stdout.readline():
            skip_or_fail("this system allows no user namespaces")
        self.command_prefix = [
            "nsenter",
            "-t",
            str(self.namespace_process.pid),
            "-U",
            "-m",
            "--preserve-credentials",
        ]

    def run(self, *command):
        return subprocess.run([*self.command_prefix, *command], capture_output=True, text=True, check=False)

    def fill_up(self):
        assert (
            "No space"
            in self.run("dd", "if=/dev/zero", f"of={self.directory}/junk", "bs=4k", "count=9000").stderr
        )

    def remount_with_mode(self, mode):
        assert self.run("mount", "-o", f"remount,bind,{mode}", self.directory).returncode == 0

    def get_status(self):
        result = self.run(
            sys.executable, "-m", "hazecast_edge", "status", "--state", self.directory, "--json"
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


@pytest.fixture
def disk(agent):
    agent.state.mkdir()
    disk = SmallDisk(agent.state)
    agent.command[:0] = disk.command_prefix
    with disk.namespace_process:
        yield disk


def assert_recovery(agent, disk, influxdb):
    agent.wait_for_log("Writing to")
    agent.get_status = disk.get_status
    assert_matches_reference(agent, influxdb, TRAFFIC)
    assert agent.get_status()["alarms"] == {}


def test_a_full_disk_loses_no_reading(agent, disk, mosquitto, influxdb):
    with agent:
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(0, 4))
        agent.wait_until(lambda: len(influxdb.query("SELECT * FROM observation")) == 4 * 3)
        disk.fill_up()
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(4, 12))
        agent.wait_for_log("the disk is full")
        disk.fill_up()  # closing the database may have freed space
        status = disk.get_status()
        assert status["running"]
        assert "the disk is full" in status["alarms"]["disk"]
        assert status["readings_accepted"] < TRAFFIC.message_count

        agent.kill()  # it must also start on a full disk
        assert disk.get_status()["readings_accepted"] == status["readings_accepted"]
        agent.start(wait=False)
        agent.wait_until(lambda: agent.read_log().count("the disk is full") == 2)
        disk.run("rm", disk.directory / "junk")
        assert_recovery(agent, disk, influxdb)


@pytest.mark.parametrize("stop_method", ["stop", "kill"])
def test_a_read_only_disk_loses_no_reading(agent, disk, mosquitto, influxdb, stop_method):
    """A kill leaves the write-ahead log, which `status` must also read."""
    with agent:
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(0, 4))
        agent.wait_until(lambda: len(influxdb.query("SELECT * FROM observation")) == 4 * 3)
        getattr(agent, stop_method)()
        disk.remount_with_mode("ro")
        agent.start(wait=False)
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(4, 12))
        agent.wait_for_log("the disk is read-only")
        status = disk.get_status()
        assert "the disk is read-only" in status["alarms"]["disk"]
        assert status["closed_hour"] == TRAFFIC.format_hour(3)
        disk.remount_with_mode("rw")
        assert_recovery(agent, disk, influxdb)


def test_write_errors_on_a_disk_with_free_space_lose_no_reading(agent, mosquitto, influxdb):
    """As under a quota, only the agent's own writes reveal the failure."""
    agent.command += ["--http", http_address := f"127.0.0.1:{find_free_port()}"]
    with agent:
        _, hard_limit = resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (100_000, hard_limit))
        TRAFFIC.publish(mosquitto.url)
        agent.wait_until(lambda: "disk" in agent.get_status().get("alarms", ()), "the alarm")
        assert "disk I/O error" in agent.get_status()["alarms"]["disk"]
        time.sleep(1.5)  # for another attempt to fail
        assert agent.get_status()["forecasts_issued"] < TRAFFIC.sensors * TRAFFIC.hours
        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
        assert_matches_reference(agent, influxdb, TRAFFIC)
        agent.wait_for_status(alarms={})
        urlopen(f"http://{http_address}/healthz", timeout=60).close()
    assert "No reading is acknowledged" in agent.read_log()
