"""A bare Debian 12 root, and a container image made from it. Needs root, debootstrap and buildah.

The root is cached in build/debian. A copy of the running interpreter substitutes for the Python that uv
downloads and for the official image's, so only the Debian mirror and the package index are contacted.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ROOT

CACHE_DIRECTORY = ROOT / "build/debian"
BASE_IMAGE = "localhost/hazecast-test-base"

_PACKAGES = "systemd,systemd-sysv,dbus,sudo,python3,ca-certificates,tzdata,procps"


def require_programs(*names):
    """Skip the test unless it runs as root with the programs `names` on PATH."""
    if os.geteuid() != 0 or not all(map(shutil.which, names)):
        pytest.skip(f"needs root and these programs: {', '.join(names)}")


def copy_debian_root(target):
    """Create the root `target`, whose pip trusts the same certificate authorities as this machine."""
    require_programs("debootstrap")
    if not (cached_root := CACHE_DIRECTORY / "root").exists():
        partial_root = CACHE_DIRECTORY / "partial"
        partial_root.mkdir(parents=True, exist_ok=True)
        command = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", partial_root]
        subprocess.run(["unshare", "--mount", *command], check=True)  # no mount outlives a failure
        partial_root.rename(cached_root)
    subprocess.run(["cp", "--archive", cached_root, target], check=True)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", target / "etc/pip.pem")
    (target / "etc/pip.conf").write_text("[global]\ncert = /etc/pip.pem\n")


def copy_interpreter(prefix, executable=sys.executable):
    """Copy the Python of `executable` to `prefix`, without its packages, and with the system's time zones."""
    code = (
        "import sysconfig as s; print(*s.get_config_vars('installed_base', 'VERSION', 'TZPATH'), sep='\\n')"
    )
    source, version, zone_path = subprocess.check_output([executable, "-c", code], text=True).splitlines()
    if source == "/usr":
        pytest.skip("needs a Python with its own prefix, such as uv's or conda-forge's")
    ignore = shutil.ignore_patterns("site-packages", "test", "*.a")
    shutil.copytree(Path(source, "lib"), prefix / "lib", symlinks=True, ignore=ignore, dirs_exist_ok=True)
    (prefix / "bin").mkdir(exist_ok=True)
    shutil.copy(Path(source, f"bin/python{version}"), prefix / "bin")
    for name in ("python", "python3"):
        (prefix / "bin" / name).symlink_to(f"python{version}")
    for path in prefix.glob(f"lib/python{version}/_sysconfigdata*.py"):
        path.write_text(path.read_text().replace(zone_path, "/usr/share/zoneinfo"))


def build_base_image(directory):
    """Create BASE_IMAGE, unless it exists: Debian with Python in /usr/local, like the official image."""
    require_programs("buildah")
    if subprocess.run(["buildah", "inspect", BASE_IMAGE], capture_output=True, check=False).returncode == 0:
        return
    directory.mkdir()
    copy_debian_root(directory / "root")
    copy_interpreter(directory / "root/usr/local")
    (directory / "Dockerfile").write_text(
        "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8\n"
    )
    subprocess.run(["buildah", "build", "--tag", BASE_IMAGE, directory], check=True)
