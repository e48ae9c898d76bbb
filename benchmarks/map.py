"""The CPU time, size and memory of `/api/map`, with every sensor reporting: `python -m benchmarks.map`."""

import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import pytest

from hazecast_edge.storage.state import open_writer
from tests.support.page_site import PageSite


def measure_map(directory, sensor_count, monkeypatch):
    sensors = {f"station-{n}": {"latitude": 48 + n / 1e4, "longitude": 16.1234} for n in range(sensor_count)}
    with open_writer(directory) as state:
        site = PageSite(state, monkeypatch, sensors=sensors)
        site.add_sensors({name: 5 + index % 50 for index, name in enumerate(sensors)})
        request_map = partial(site.get, "/api/map")
        seconds = min(timeit.repeat(request_map, timer=time.process_time, repeat=5, number=1))
        tracemalloc.start()
        size = len(request_map().body)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    print(f"{sensor_count:5} sensors: {1000 * seconds:.0f} ms, {size / 1000:.0f} kB, {peak:.1f} MiB")


if __name__ == "__main__":
    for count in (12, 200, 2000):
        with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
            measure_map(Path(name), count, patch)
