"""Runs the agent or the baseline with the same instruments, which report through a memory-mapped file.

instrument.py GAUGE_FILE (-m MODULE | SCRIPT) [ARGUMENT...]
"""

import mmap
import runpy
import select
import sys
import time
from ctypes import Structure, c_double
from functools import partialmethod
from pathlib import Path

_read_real_clock = time.time


class Gauges(Structure):
    _fields_ = (
        ("model_seconds", c_double),  # of CPU time inside `Predictor`
        ("stall_seconds", c_double),  # the longest wall time between two polls of the sockets
        ("clock_offset", c_double),  # seconds that the harness adds to the program's wall clock
        ("skipped_seconds", c_double),  # and to the agent's monotonic clock
    )

    def get_clock(self):
        return _read_real_clock() + self.clock_offset

    def set_clock(self, wall_time):
        self.clock_offset = wall_time - _read_real_clock()

    def skip_to(self, wall_time):
        seconds = max(wall_time - self.get_clock(), 0)
        self.clock_offset += seconds
        self.skipped_seconds += seconds


def map_gauges(path):
    with Path(path).open("r+b") as file:
        return Gauges.from_buffer(mmap.mmap(file.fileno(), 0))


def shift_monotonic_clock(gauges):
    """Shift the agent's timers, but not those of its sockets."""
    from hazecast_edge.data.clock import Clock

    Clock.__init__ = partialmethod(
        Clock.__init__, monotonic=lambda: time.monotonic() + gauges.skipped_seconds
    )


def time_model(gauges):
    """Count learning, preparing the weather and predicting as the model's time."""
    from hazecast_edge.inference.predictor import Predictor

    def add_timer(function):
        def call_function(*arguments, **options):
            started = time.thread_time()
            result = function(*arguments, **options)
            gauges.model_seconds += time.thread_time() - started
            return result

        return call_function

    def learn_in_steps(*arguments, start_steps=Predictor.learn_in_steps):
        steps, run_step = start_steps(*arguments), add_timer(next)
        while run_step(steps, StopIteration) is not StopIteration:
            yield

    Predictor.learn_in_steps = learn_in_steps
    for name in ("learn_until", "get_weather", "predict"):
        setattr(Predictor, name, add_timer(getattr(Predictor, name)))


def time_stalls(gauges):
    wait_for_sockets, poll_times = select.select, []

    def poll_sockets(*arguments):
        if poll_times:
            gauges.stall_seconds = max(gauges.stall_seconds, time.perf_counter() - poll_times.pop())
        result = wait_for_sockets(*arguments)
        poll_times.append(time.perf_counter())
        return result

    select.select = poll_sockets


if __name__ == "__main__":
    shared_gauges = map_gauges(sys.argv[1])
    time.time = shared_gauges.get_clock  # first, because modules bind `time.time` as they are imported
    time_model(shared_gauges)
    del sys.argv[:2]
    if sys.argv[0] == "-m":
        shift_monotonic_clock(shared_gauges)
        time_stalls(shared_gauges)
        runpy.run_module(sys.argv.pop(1), run_name="__main__")
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
