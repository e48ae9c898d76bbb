"""Runs `model_checks` in a child process, which isolates a model that hangs, crashes or exhausts memory."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import msgspec

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.updates.artifact_download import RetryableUpdateError
from hazecast_edge.updates.verification.model_comparison import ModelComparison

# A last resort. Models are refused only on CPU time, so that a busy device refuses no valid one.
WALL_TIMEOUT_SECONDS = 1800

_CHILD_MODULE = f"{__package__}.model_checks"
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS)
# An allowlist, which keeps the agent's secrets out of the child's environment.
_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME", "TZ")


@dataclass(frozen=True)
class VerificationRequest:
    model: bytes
    config: Config
    utc_offset: int | None = None  # the site's, if the model must share its hour grid
    baseline: bytes | None = None  # a model to backtest against, on the hours in the state directory
    first_origin: int = 0  # of that backtest


class VerificationResult(msgspec.Struct, frozen=True):
    error_message: str | None = None
    comparison: ModelComparison | None = None


def verify_model(
    request: VerificationRequest, cancel: threading.Event | None = None
) -> ModelComparison | None:
    """Verify `request.model`. Return its comparison with the baseline, or None if there was no backtest.

    Raises BadMessageError if the model is invalid, and RetryableUpdateError if the child was interrupted.
    """
    exit_status, stdout, stderr = _run_child(request, cancel or threading.Event())
    if exit_status == -signal.SIGPROF:
        raise BadMessageError("the model exceeded the CPU time limit")
    if -exit_status in _CRASH_SIGNALS:
        raise BadMessageError(f"the model crashed ONNX Runtime ({signal.Signals(-exit_status).name})")
    if exit_status:
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RetryableUpdateError(
            f"the verification process was interrupted ({last_line or f'status {exit_status}'})"
        )
    result = msgspec.json.decode(stdout, type=VerificationResult)
    if result.error_message:
        raise BadMessageError(result.error_message)
    return result.comparison


def _run_child(request: VerificationRequest, cancel: threading.Event) -> tuple[int, bytes, bytes]:
    environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    deadline = time.monotonic() + WALL_TIMEOUT_SECONDS
    with subprocess.Popen(
        [sys.executable, "-P", "-m", _CHILD_MODULE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment | {"OPENBLAS_NUM_THREADS": "1"},
    ) as child:

        def kill_on_cancel_or_timeout() -> None:
            while child.poll() is None:
                if cancel.wait(0.2) or time.monotonic() > deadline:
                    child.kill()
                    return

        threading.Thread(target=kill_on_cancel_or_timeout, daemon=True).start()
        stdout, stderr = child.communicate(pickle.dumps(request))
    return child.returncode, stdout, stderr
