#!/bin/sh
# Usage: find-python.sh DIRECTORY [--for-service]
#
# Print the path of a working interpreter of the version in .python-version: $PYTHON, or one on PATH, or one that
# uv downloads into DIRECTORY. With --for-service, ignore interpreters in home directories, which the service's
# sandbox hides, and let apt install the venv module if it is missing.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
version=$(tr -d '[:space:]' <"$checkout/.python-version")
directory=$1 for_service=${2:-}

exit_with_error() {
    echo "Error: $*" >&2
    exit 1
}

# Print the executable behind the command $1, or else fail with the reason on stderr.
# The command is run, because a pyenv shim exists even for a version that it cannot start.
probe_interpreter() {
    "$1" -I -c '
import os, sys
from importlib.util import find_spec
version, for_service = sys.argv[1:]
if "%d.%d" % sys.version_info[:2] != version:
    sys.exit("It is Python %d.%d." % sys.version_info[:2])
if not find_spec("ensurepip"):
    sys.exit("It cannot create virtual environments. On Debian: sudo apt install python%s-venv" % version)
executable = os.path.realpath(sys.executable)
if for_service and executable.startswith(("/home/", "/root/", "/run/user/")):
    sys.exit("It is in a home directory, which the service cannot see.")
print(executable)' "$version" "$for_service"
}

# Print each executable named $1 on PATH, since a failing shim can precede a working interpreter.
list_on_path() (
    set -f
    IFS=:
    for path in $PATH; do [ ! -x "$path/$1" ] || echo "$path/$1"; done
)

find_interpreter() {
    {
        list_on_path "python$version"
        printf '%s\n' "$directory/cpython-$version"[.-]*"/bin/python$version"
        list_on_path python3
    } | {
        while IFS= read -r candidate; do
            executable=$(probe_interpreter "$candidate" </dev/null 2>/dev/null) && echo "$executable" && exit
        done
        exit 1
    }
}

create_uv_environment() {
    list_on_path python3 | {
        while IFS= read -r candidate; do
            "$candidate" -I -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null &&
                "$candidate" -I -m venv --clear "$directory/uv" >/dev/null 2>&1 && exit
        done
        exit 1
    }
}

download_interpreter() {
    remedy="Or install Python $version yourself, and name it with PYTHON=/path/to/python."
    echo "No usable Python $version was found, so uv downloads it into $directory." >&2
    trap 'rm -rf "$directory/uv"' EXIT
    create_uv_environment ||
        { [ -n "$for_service" ] && apt-get update -qq && apt-get install -qq -y python3-venv && create_uv_environment; } ||
        exit_with_error "Installing uv needs python3, 3.8 or newer, with its venv module." \
            "On Debian: sudo apt install python3-venv. $remedy"
    "$directory/uv/bin/python" -m pip install -q --no-cache-dir --disable-pip-version-check --only-binary :all: \
        "$(grep '^uv==' "$checkout/constraints.txt")" ||
        exit_with_error "pip could not install uv. Check the network. $remedy"
    "$directory/uv/bin/uv" python install --no-config --no-cache --no-bin --install-dir "$directory" "$version" ||
        exit_with_error "uv could not download Python $version. Check the network. $remedy"
}

if [ -n "${PYTHON:-}" ]; then
    probe_interpreter "$PYTHON" ||
        exit_with_error "Hazecast needs Python $version, and PYTHON=$PYTHON is unusable." \
            "Name another, or unset PYTHON to have one found or downloaded."
elif ! find_interpreter; then
    download_interpreter >&2
    find_interpreter || exit_with_error "The Python $version that uv downloaded into $directory does not run here."
fi
