"""Measure a Python subprocess. Keep the parent small: a child's peak memory starts at its parent's."""

import os
import subprocess
import sys
from typing import NamedTuple

MODULES = {"hazecast": "hazecast_trainer", "hazecast-edge": "hazecast_edge"}


class ResourceUsage(NamedTuple):
    output: str
    cpu_seconds: float
    peak_megabytes: float


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return ResourceUsage(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_command(program, *arguments, **options):
    return run_python("-m", MODULES[program], *arguments, **options)


def write_simulation(path, days, sensors, *quantities):
    """Write a simulated hourly table that starts in January 2025 to `path`."""
    script = """
import sys
from pathlib import Path
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site

table = simulate_site(int(sys.argv[2]), int(sys.argv[3])).table
write_hourly_csv(Path(sys.argv[1]), [table.select_quantities(sys.argv[4:] or table.quantities)])
"""
    run_python("-c", script, path, days, sensors, *quantities)
