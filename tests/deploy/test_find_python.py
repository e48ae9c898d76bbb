"""deploy/find-python.sh and the Makefile's use of it, on a PATH that holds only what each test adds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()
INTERPRETER = os.path.realpath(sys.executable)
FAILING_SHIM = 'echo "pyenv: command not found" >&2; exit 127'


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_interpreter(path, statement):
    """Write a wrapper of this interpreter that runs `statement` before the code given to `-I -c`."""
    prologue = f'[ "$2" = -c ] || exec {INTERPRETER} "$@"\ncode=$3; shift 3\n'
    return write_script(path, f'{prologue}exec {INTERPRETER} -I -c "import sys; {statement}\n$code" "$@"')


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs the script, with the directories `first` and `second` on PATH."""
    (tmp_path / "tools").mkdir()
    for name in ("dirname", "tr", "grep", "rm", "mkdir", "ln", "cp"):
        (tmp_path / "tools" / name).symlink_to(shutil.which(name))
    path = os.pathsep.join(str(tmp_path / name) for name in ("first", "second", "tools"))

    def run(*options, status=0, **variables):
        environment = os.environ | {"PATH": path, "PYTHON": "", "UV_OFFLINE": "1"} | variables
        command = [ROOT / "deploy/find-python.sh", tmp_path / "a download", *options]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout.removesuffix("\n")

    return run


def test_a_failing_shim_is_skipped_and_nothing_is_downloaded(run_script, tmp_path):
    write_script(tmp_path / f"first/python{VERSION}", FAILING_SHIM)
    write_interpreter(tmp_path / f"second/python{VERSION}", "pass")
    assert run_script() == INTERPRETER
    assert not (tmp_path / "a download").exists()


def test_the_variable_is_used_first_and_never_replaced_silently(run_script, tmp_path):
    assert run_script(PYTHON=sys.executable) == INTERPRETER
    write_interpreter(tmp_path / f"first/python{VERSION}", "pass")
    old_python = write_interpreter(tmp_path / "old", "sys.version_info = (3, 11, 2)")
    assert "It is Python 3.11" in run_script(status=1, PYTHON=str(old_python))


def test_the_service_gets_no_interpreter_from_a_home_directory(run_script, tmp_path):
    for directory, executable in (("first", "/home/pi/bin/python"), ("second", "/opt/example/bin/python")):
        write_interpreter(tmp_path / directory / f"python{VERSION}", f"sys.executable = '{executable}'")
    assert run_script() == "/home/pi/bin/python"
    assert run_script("--for-service") == "/opt/example/bin/python"


def test_a_missing_venv_module_is_reported_with_its_package(run_script, tmp_path):
    write_script(tmp_path / "first/python3", "exit 1")
    assert "sudo apt install python3-venv" in run_script(status=1)


def test_a_downloaded_interpreter_is_found_and_reused(run_script, tmp_path):
    """The system's Python, its pip and uv are stubs."""
    bin_directory = tmp_path / f"a download/cpython-{VERSION}.1-linux-aarch64-gnu/bin"
    write_script(tmp_path / "stubs/python", "exit 0")
    write_script(
        tmp_path / "stubs/uv",
        f"echo Installed; mkdir -p '{bin_directory}'; ln -s {INTERPRETER} '{bin_directory}/python{VERSION}'",
    )
    system_python = write_script(
        tmp_path / "first/python3",
        f'case "$*" in *"-m venv"*) mkdir -p "$5"; cp -r {tmp_path}/stubs "$5/bin";;\n'
        "*ensurepip*) exit 1;; esac",
    )
    assert run_script() == INTERPRETER
    assert not (tmp_path / "a download/uv").exists()
    system_python.unlink()
    assert run_script() == INTERPRETER


@pytest.mark.long
def test_real_uv_is_installed_and_a_failed_download_names_the_remedy(run_script, tmp_path):
    write_interpreter(tmp_path / "first/python3", "sys.version_info = (3, 11, 2)")
    output = run_script(status=1)
    assert f"cpython-{VERSION}." in output  # uv accepted the options and selected a build
    assert f"uv could not download Python {VERSION}" in output


def test_make_reuses_a_working_environment_without_any_other_interpreter(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    write_interpreter(tmp_path / ".venv/bin/python", "pass")
    write_script(tmp_path / ".venv/bin/pip", 'echo "$@" >>pip.log')
    subprocess.run(["make", "venv", ".venv/has-demo"], cwd=tmp_path, check=True, capture_output=True)
    assert [line.split()[-1] for line in Path(tmp_path, "pip.log").read_text().splitlines()] == [
        ".",
        ".[demo]",
    ]
