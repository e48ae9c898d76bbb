"""Real Mosquitto and InfluxDB on loopback, from PATH or else unpacked from Debian's packages."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import time
from ctypes.util import find_library
from getpass import getuser
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).parents[2]
UNPACK_DIRECTORY = ROOT / ".servers"


def wait_until(predicate, description="the condition", timeout_seconds=60):
    """Poll `predicate` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting for {description}."
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def skip_or_fail(reason):
    """Skip the test for a missing program, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(name, package):
    # Chromium's launcher in usr/bin reads /etc/chromium.d, so its real binary must be found first.
    unpacked = [UNPACK_DIRECTORY / directory for directory in ("usr/lib/chromium", "usr/sbin", "usr/bin")]
    directories = [os.environ["PATH"], "/usr/sbin", *unpacked]
    path = os.pathsep.join(map(str, directories))
    if not shutil.which(name, path=path) and shutil.which("apt-get"):
        _unpack_package(package)
    return shutil.which(name, path=path) or skip_or_fail(
        f"{name} is not on PATH, and the Debian package {package} could not be downloaded"
    )


def unpack_missing_library(name, package):
    is_found = find_library(name) or any(UNPACK_DIRECTORY.glob(f"usr/lib/*/lib{name}.so*"))
    if not is_found and shutil.which("apt-get"):
        _unpack_package(package)


def get_program_environment():
    """Return environment variables with which unpacked programs find their libraries."""
    patterns = ("lib/*-linux-gnu", "usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/pulseaudio")
    libraries = os.pathsep.join(str(path) for pattern in patterns for path in UNPACK_DIRECTORY.glob(pattern))
    return os.environ | ({"LD_LIBRARY_PATH": libraries} if libraries else {})


def _unpack_package(package):
    """Unpack `package` and its missing dependencies. Private package lists make root unnecessary."""
    for directory in ("lists/partial", "cache/archives/partial"):
        (UNPACK_DIRECTORY / directory).mkdir(parents=True, exist_ok=True)
    apt = [
        "apt-get",
        "-qq",
        "-o",
        f"Dir::State::Lists={UNPACK_DIRECTORY}/lists",
        "-o",
        f"Dir::Cache={UNPACK_DIRECTORY}/cache",
    ]
    apt += ["-o", "Debug::NoLocking=1", "-o", f"APT::Sandbox::User={getuser()}"]
    with (UNPACK_DIRECTORY / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([*apt, "update"], check=False)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", package], check=False)
        for archive in UNPACK_DIRECTORY.glob("cache/archives/*.deb"):
            subprocess.run(["dpkg", "-x", archive, UNPACK_DIRECTORY], check=True)
            archive.unlink()


class Server:
    """A process that can be stopped, killed and started again on the same port and files."""

    def __init__(self, directory):
        self.directory, self.port, self.process = directory, find_free_port(), None
        directory.mkdir(parents=True, exist_ok=True)

    def start(self):
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=get_program_environment()
            )
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), self.command[0])
        assert self.process.poll() is None, (self.directory / "log").read_text()
        return self

    def stop(self, kill=False):
        if self.process:
            self.process.kill() if kill else self.process.terminate()
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(kill=True)


class Mosquitto(Server):
    """A broker with the `listener` settings, and the queue limits of deploy/ or else Mosquitto's defaults."""

    def __init__(self, directory, listener="allow_anonymous true", use_shipped_limits=True):
        super().__init__(directory)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        shipped_limits = (ROOT / "deploy/mosquitto/hazecast.conf").read_text() if use_shipped_limits else ""
        (directory / "mosquitto.conf").write_text(
            f"user {getuser()}\npersistence_location {directory}/\n{shipped_limits}\n"
            f"listener {self.port} 127.0.0.1\n{listener}\n"
        )
        self.command = [find_program("mosquitto", "mosquitto"), "-c", directory / "mosquitto.conf"]


class InfluxDB(Server):
    """InfluxDB 1.x, with the database `air`."""

    def __init__(self, directory):
        super().__init__(directory)
        self.url = f"http://127.0.0.1:{self.port}"
        (directory / "influxdb.conf").write_text(
            "reporting-enabled = false\nreporting-disabled = true\n"
            f'bind-address = "127.0.0.1:{find_free_port()}"\n'
            f'[meta]\ndir = "{directory}/meta"\n[monitor]\nstore-enabled = false\n'
            f'[data]\ndir = "{directory}/data"\nwal-dir = "{directory}/wal"\nquery-log-enabled = false\n'
            f'[http]\nbind-address = "127.0.0.1:{self.port}"\nlog-enabled = false\n'
        )
        self.command = [find_program("influxd", "influxdb"), "-config", directory / "influxdb.conf"]

    def start(self):
        super().start()
        self.query("CREATE DATABASE air")
        return self

    def query(self, statement):
        """Return the rows of `statement` as dictionaries, with times in epoch seconds."""
        form = urlencode({"db": "air", "epoch": "s", "q": statement}).encode()
        with urlopen(f"{self.url}/query", form, timeout=120) as response:
            result = json.load(response)["results"][0]
        assert "error" not in result, result
        return [
            dict(zip(series["columns"], row, strict=True)) | series.get("tags", {})
            for series in result.get("series", [])
            for row in series.get("values", [])
        ]


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as server:
        yield server


@pytest.fixture
def influxdb(tmp_path):
    with InfluxDB(tmp_path / "influxdb") as server:
        yield server
