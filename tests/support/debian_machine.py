"""A bare Debian 12 that systemd-nspawn boots in its own network namespace, with a clone and a sudo user."""

import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.debian_root import copy_debian_root, copy_interpreter, require_programs
from tests.support.servers import ROOT, wait_until

USER = "pi"
CLONE = f"home/{USER}/hazecast"
TIME_ZONE = "Europe/Warsaw"
FIRST_RELEASE_COMMIT = "e32242d"

_SLIRP_NAME_SERVER = "10.0.2.3"


class DebianMachine:
    """Reaches the package mirrors through slirp4netns, and has no port on this computer."""

    def __init__(self, root):
        self.root, self.init_pid, self._processes = root, None, []

    def create(self):
        copy_debian_root(self.root)
        for name, text in {
            "etc/hostname": "testpi",
            "etc/hosts": "127.0.0.1 localhost testpi",
            "etc/resolv.conf": f"nameserver {_SLIRP_NAME_SERVER}",
            "etc/environment": "UV_PYTHON_DOWNLOADS_JSON_URL=/srv/downloads.json",
            "etc/sudoers.d/test": f"Defaults env_file=/etc/environment\n{USER} ALL=(ALL) NOPASSWD: ALL",
        }.items():
            (self.root / name).write_text(f"{text}\n")
        (self.root / "etc/localtime").unlink()
        (self.root / "etc/localtime").symlink_to(f"/usr/share/zoneinfo/{TIME_ZONE}")
        subprocess.run(["chroot", self.root, "useradd", "--create-home", "-s", "/bin/bash", USER], check=True)
        _write_python_mirror(self.root / "srv")
        self.check_out()

    def check_out(self, commit=None):
        """Replace the clone's files with those of `commit`, or else of the working tree."""
        command = (
            f"git archive {commit}"
            if commit
            else "git ls-files -z --cached --others --exclude-standard | tar -c --null -T -"
        )
        archive = subprocess.check_output(command, shell=True, cwd=ROOT)
        shutil.rmtree(self.root / CLONE, ignore_errors=True)
        (self.root / CLONE).mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=self.root / CLONE, check=True)
        subprocess.run(["chroot", self.root, "chown", "-R", f"{USER}:", f"/{CLONE}"], check=True)

    def boot(self):
        options = "--boot --quiet --private-network --console=passive --register=no --keep-unit"
        options += " --resolv-conf=off --timezone=off --link-journal=no"
        # The unit's own filter must decide on these calls. Without CAP_SYS_TIME they only read the clock.
        clock_calls = "--system-call-filter=adjtimex clock_adjtime"
        nspawn = subprocess.Popen(["systemd-nspawn", "-D", self.root, *options.split(), clock_calls])
        self._processes.append(nspawn)
        self.init_pid = wait_until(lambda: _find_init_pid(nspawn), "systemd to start")
        slirp = ["slirp4netns", "--configure", "--disable-host-loopback", self.init_pid, "tap0"]
        self._processes.append(subprocess.Popen(slirp, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        wait_until(Path(f"/proc/{self.init_pid}/root/run/systemd/private").exists, "systemd")
        self.run("sudo systemctl is-system-running --wait || sudo systemctl --failed")

    def shut_down(self):
        while self._processes:
            process = self._processes.pop(0)
            process.terminate()  # systemd-nspawn turns this into an orderly shutdown
            process.wait()

    def start(self, script):
        """Start the shell `script` as USER, in the clone, with pipes for its input and output."""
        login = ["su", "--login", USER, "--command", f"set -e; cd /{CLONE}; {script}"]
        return subprocess.Popen(
            ["nsenter", "--all", "--target", self.init_pid, *login],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, script, status=0, answers=None):
        """Return the output of `script`. With `answers`, it runs at a terminal.

        `answers` maps each prompt, in order, to a line or to a function that returns one.
        """
        print(f"$ {script}", flush=True)
        terminal_script = f"script --quiet --return --command {shlex.quote(script)} /dev/null"
        with self.start(script if answers is None else terminal_script) as process:
            output = b""
            for prompt, answer in (answers or {}).items():
                output += _read_until(process, prompt)
                os.write(process.stdin.fileno(), f"{answer() if callable(answer) else answer}\n".encode())
            if answers is None:
                process.stdin.close()
            output += _read_until(process, None)
        assert process.returncode == status, output.decode()
        return output.decode().replace("\r\n", "\n")


def _read_until(process, prompt):
    """Return and echo the output of `process`, up to `prompt`, or to its end if that is None."""
    output = b""
    while prompt is None or prompt.encode() not in output:
        if not (chunk := os.read(process.stdout.fileno(), 65536)):
            assert prompt is None, f"The command ended before the prompt {prompt!r}."
            break
        print(chunk.decode(errors="replace"), end="", flush=True)
        output += chunk
    return output


def _find_init_pid(nspawn):
    assert nspawn.poll() is None, "systemd-nspawn could not boot the root."
    command = ["pgrep", "--parent", str(nspawn.pid), "--exact", "systemd"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _write_python_mirror(directory):
    """Write an archive of this interpreter, and a list of downloads that gives uv its URL and checksum."""
    copy_interpreter(directory / "python")
    with tarfile.open(directory / "python.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(directory / "python", "python")
    download = dict(zip(("major", "minor", "patch"), sys.version_info, strict=False)) | {
        "name": "cpython",
        "arch": {"family": platform.machine(), "variant": None},
        "os": "linux",
        "libc": "gnu",
        "prerelease": "",
        "variant": None,
        "url": "file:///srv/python.tar.gz",
        "sha256": hashlib.sha256((directory / "python.tar.gz").read_bytes()).hexdigest(),
    }
    (directory / "downloads.json").write_text(json.dumps({"substitute": download}))


@pytest.fixture
def machine(tmp_path):
    require_programs("systemd-nspawn", "slirp4netns", "nsenter")
    machine = DebianMachine(tmp_path / "root")
    try:
        machine.create()
        machine.boot()
        yield machine
    finally:
        machine.shut_down()
        subprocess.run(["rm", "-rf", "--one-file-system", machine.root], check=True)
