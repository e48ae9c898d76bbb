"""CPU time of the commands that read no history: `python -m benchmarks.startup`.

Each is the best of three runs. A real Mosquitto runs on this machine, with no device connected.
`outlook` fetches 30 days from a fake Open-Meteo, with an empty cache.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.process import run_command, run_python
from tests.support.open_meteo import FakeOpenMeteo
from tests.support.servers import Mosquitto

RUN_COUNT = 3
RELEASE_OPTIONS = "--key keys0/signing.key --broker {url} --no-wait"
COMMANDS = {
    "hazecast --help": "",
    "hazecast-edge --help": "",
    "hazecast-edge index": "35.9",
    "hazecast-edge discover": "--broker {url} --seconds 0.5",
    "hazecast-edge check": "--broker {url} --seconds 0.5 --state state",
    "hazecast-edge setup": "--yes --broker {url} --seconds 0.5 --config site{run}.toml",
    "hazecast outlook": "--lat 5{run} --lon 21 --from 2026-09-01 --until 2026-10-01 --server {weather_url}",
    "hazecast keygen": "--out keys{run}",
    "hazecast fleet": "--broker {url}",
    "hazecast keys list": "--broker {url}",
    "hazecast publish": f"starter {RELEASE_OPTIONS}",
    "hazecast publish-config": f"overlay{{run}}.toml {RELEASE_OPTIONS}",
    "hazecast rollback": RELEASE_OPTIONS,
}


def measure_startup(directory, **urls):
    """Yield each command and its CPU seconds."""
    environment = os.environ | dict.fromkeys(("XDG_CACHE_HOME", "XDG_STATE_HOME"), str(directory))
    options = {"cwd": directory, "env": environment}
    for run in range(RUN_COUNT):
        (directory / f"overlay{run}.toml").write_text(f"threshold = {25 + run}\n")
    yield "import numpy", min(run_python("-c", "import numpy").cpu_seconds for _ in range(RUN_COUNT))
    for name, arguments in COMMANDS.items():
        commands = (f"{name} {arguments}".format(run=run, **urls).split() for run in range(RUN_COUNT))
        yield name, min(run_command(*command, **options).cpu_seconds for command in commands)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        Mosquitto(Path(directory, "broker")) as broker,
        FakeOpenMeteo() as weather,
    ):
        for name, seconds in measure_startup(Path(directory), url=broker.url, weather_url=weather.url):
            print(f"| `{name}` | {seconds:.2f} |")
