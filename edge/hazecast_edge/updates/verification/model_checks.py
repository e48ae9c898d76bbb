"""The child process of `verify_model`: reads a request from stdin and writes the result to stdout."""

import pickle
import re
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook, decode_outlook
from hazecast_edge.data.times import DAY, HOUR, find_grid_mismatch
from hazecast_edge.inference.check_vectors import build_vector_windows
from hazecast_edge.inference.metadata import CheckVector
from hazecast_edge.inference.model_file import Model
from hazecast_edge.pipeline.target_models import select_model
from hazecast_edge.storage.forecast_table import FORECAST_BATCH_SIZE
from hazecast_edge.storage.state import open_reader
from hazecast_edge.updates.verification.model_comparison import ModelComparison, compare_target
from hazecast_edge.updates.verification.onnx_contents import check_onnx_contents
from hazecast_edge.updates.verification.verify_model import (
    WALL_TIMEOUT_SECONDS,
    VerificationRequest,
    VerificationResult,
)

BACKTEST_DURATION = 14 * DAY
# Before the backtest, for both models to learn from. Every sensor's hours are read, so a big site gets less.
MIN_LEARNING_HOURS, MAX_LEARNING_HOURS, MAX_SENSOR_HOURS = 90 * 24, 365 * 24, 2_000_000
MAX_BACKTEST_SENSORS = 16
BACKTEST_TIME_FACTOR = 12  # the CPU time limit of each target's backtest, as a multiple of `check_seconds`

_SMALL_BATCH_SIZE = 16


def run_checks(request: VerificationRequest) -> VerificationResult:
    """Validate the model, and backtest it if `request` has a baseline. Exceeding a CPU limit is fatal."""
    cpu_seconds = request.config.updates.check_seconds
    try:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # unhandled, it also ends a hung native call
        model = _load_validated_model(request)
    except Exception as error:
        return _describe_failure(error, request)
    if request.baseline is None:
        return VerificationResult()
    config, baseline, targets = request.config, Model(request.baseline), {}
    for target in config.targets:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds * BACKTEST_TIME_FACTOR)
        table, start, outlooks = _read_backtest_data(config, target, request.first_origin, model, baseline)
        try:
            if comparison := compare_target(target, model, baseline, table, config, start, outlooks):
                targets[target] = comparison
        except Exception as error:
            return _describe_failure(error, request)
    return VerificationResult(comparison=ModelComparison(targets) if targets else None)


def _describe_failure(error: Exception, request: VerificationRequest) -> VerificationResult:
    if isinstance(error, MemoryError) or re.search("bad_alloc|Failed to allocate", str(error)):
        return VerificationResult(
            f"the model needs over {request.config.updates.check_megabytes} MB of memory"
        )
    if isinstance(error, BadMessageError | UserError):
        return VerificationResult(str(error))
    return VerificationResult(f"the model fails when it runs: {error}")


def _load_validated_model(request: VerificationRequest) -> Model:
    check_onnx_contents(request.model)
    model = Model(request.model)
    if mismatch := find_grid_mismatch(model.info.utc_offset, request.utc_offset):
        model_grid, site_grid = mismatch
        raise BadMessageError(
            f"the model is on another hour grid: its hours start at {model_grid} UTC, "
            f"and this site's at {site_grid}"
        )
    for vector in model.info.vectors:
        _check_batch(
            model, vector, FORECAST_BATCH_SIZE if vector is model.info.vectors[0] else _SMALL_BATCH_SIZE
        )
    for target in set(model.info.targets) - {vector.target for vector in model.info.vectors}:
        _check_batch(model, CheckVector(48, [(20, 5)], [], [], target=target), _SMALL_BATCH_SIZE)
    model.check_vectors()
    return model


def _check_batch(model: Model, vector: CheckVector, row_count: int) -> None:
    """Run `row_count` variations of `vector` in one batch, and validate the outputs."""
    windows = build_vector_windows(model.info, vector).select_rows(np.zeros(row_count, int))
    levels = np.linspace(0, 10, row_count, dtype=np.float32)[:, None]
    windows.history[:] *= levels
    windows.own[:, :, 0] *= levels
    # Every seventh row is a new sensor, with a single reading.
    windows.history[::7, :-1] = windows.own[::7, :-1] = windows.own[::7, :, 1:] = windows.others[::7] = np.nan
    curve = model.predict_vector(vector, windows)
    if len(curve) != row_count or not np.isfinite(curve).all():
        raise BadMessageError("the model gives NaN or infinity")
    if curve.min() < 0 or np.diff(curve[..., 1:]).min() < -0.01:
        raise BadMessageError("the model gives negative or unordered quantiles")


def _read_backtest_data(
    config: Config, target: str, first_origin: int, *models: Model
) -> tuple[HourlyTable, int, list[Outlook]]:
    """Return the newest hours of the sensors with most `target`, the first origin, and outlooks."""
    channels = list(dict.fromkeys(name for model in models for name in model.info.list_channels(target)))
    with open_reader(config.state) as state:
        origins = state.hours.list_hours(first_origin)[-BACKTEST_DURATION // HOUR :]
        if not origins or target not in state.hours.list_quantities("screened", origins[0]):
            return state.hours.read_range("screened", 0, 0, channels), 0, []
        end = origins[-1] + HOUR
        start = min(hour for hour in origins if hour >= end - BACKTEST_DURATION)
        values = state.hours.read_range("screened", start, end, [target]).get_column(target)
        rows = np.argsort(np.isnan(values).sum(axis=1), kind="stable")[:MAX_BACKTEST_SENSORS]
        window_start = start - max(select_model(model, target).info.window for model in models) * HOUR
        learning_hours = min(
            max(MAX_SENSOR_HOURS // max(len(values), 1), MIN_LEARNING_HOURS), MAX_LEARNING_HOURS
        )
        learning_start = max(start - learning_hours * HOUR, state.hours.get_first_hour())
        hours = range(min(window_start, learning_start), end, HOUR)
        chunk_values = []
        for bounds in state.hours.split_ranges(hours):
            chunk = state.hours.read_range("screened", *bounds, channels)
            chunk_values.append(chunk.values[rows])
        sensors = tuple(chunk.sensors[row] for row in rows)
        table = replace(chunk, start=hours[0], sensors=sensors, values=np.concatenate(chunk_values, axis=1))
        messages = state.outlooks.iter_between(hours[0] - 2 * DAY, end)
        return table, start, [decode_outlook(message, config.known_quantities) for message in messages]


def _set_resource_limits(megabytes: int) -> None:
    signal.alarm(WALL_TIMEOUT_SECONDS)  # ends the child even if its parent was killed
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)
        with suppress(OSError):  # makes the OOM killer choose this process over the agent
            Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    request: VerificationRequest = pickle.load(sys.stdin.buffer)
    _set_resource_limits(request.config.updates.check_megabytes)
    sys.stdout.buffer.write(msgspec.json.encode(run_checks(request)))


if __name__ == "__main__":
    main()
