"""`python -m tests.support.crashing_agent STEP run ...` runs an agent that is killed at update step STEP."""

import os
import signal
import sys
import threading
import traceback

from hazecast_edge.__main__ import main

# Step: (profiler event, function, its caller).
STEPS = {
    "scheduled": ("call", "_start_job", "_schedule_work"),
    "downloading": ("call", "compute_sha256", "_receive_chunks"),
    "downloaded": ("return", "download_artifact", "prepare_model"),
    "verified": ("return", "verify_model", "prepare_model"),
    "written": ("call", "sync_path", "open_atomic"),
    "synced": ("call", "replace", "open_atomic"),
    "renamed": ("return", "replace", "open_atomic"),
    "stored": ("return", "write_artifact", "prepare_model"),
    "switched": ("return", "switch_model", "install_release"),
    "recorded": ("return", "record_verdict", "_commit_verdict"),
    "committed": ("return", "commit", "_commit_verdict"),
    "reported": ("return", "publish_status", "_commit_verdict"),
    "finished": ("return", "_finish_release", "finish_job"),
    "pruning": ("call", "unlink", "prune_models"),
}
CONFIG_STEPS = {
    "config downloaded": ("return", "download_artifact", "prepare_release"),
    "config validated": ("return", "summarize_overlay", "prepare_release"),
    "config recorded": ("return", "install_release", "_finish_release"),
    "config committed": ("return", "commit", "_finish_release"),
    "config selected": ("return", "set_configs", "load_effective_config"),
    "config rescreened": ("return", "rescreen_hours", "rescreen_if_reconfigured"),
    "config confirming": ("return", "record_verdict", "confirm_config"),
    "config confirmed": ("return", "commit", "confirm_config"),
}
INFERENCE_STEP = ("call", "run", "run")  # a model's site stage


def is_called_by(function, frame):
    return any(caller.f_code.co_name == function for caller, _ in traceback.walk_stack(frame))


if __name__ == "__main__":
    step = (STEPS | CONFIG_STEPS | {"forecasting": INFERENCE_STEP})[sys.argv.pop(1)]

    def kill_at_step(frame, event, _argument):
        if (event, frame.f_code.co_name) == step[:2]:
            caller = frame.f_back.f_code.co_name
            if caller == step[2] and (step != INFERENCE_STEP or is_called_by("forecast", frame)):
                os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(kill_at_step)
    sys.setprofile(kill_at_step)
    main()
