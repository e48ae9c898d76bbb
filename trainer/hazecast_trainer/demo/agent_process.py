"""Runs the real agent as a child process that never outlives the demo."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHUTDOWN_TIMEOUT = 20  # seconds


@contextmanager
def run_agent_process(config_file: Path, log_file: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the agent's process, whose output goes to `log_file`, and terminate it on exit."""
    # An agent with simulated readings must not inherit a real site's webhook or credentials.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HAZECAST_")}
    command = [sys.executable, "-P", "-m", __name__, "run", "--config", str(config_file)]
    with log_file.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(SHUTDOWN_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()


def _terminate_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, even if the parent got SIGKILL
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from hazecast_edge.__main__ import main

    threading.Thread(target=_terminate_with_parent, daemon=True).start()
    main(prog_name="hazecast-edge")
