"""The agent's costs, compared with a baseline script and a bare paho subscriber. Linux only.

python -m benchmarks.device [hourly minutes memory idle wear]
"""

import re
import sys
import time
from typing import NamedTuple

from benchmarks.device.harness import START, generate_readings, print_table, run_subscriber
from benchmarks.device.live_site import benchmark_memory
from benchmarks.device.wear import benchmark_wear
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import HOUR, MINUTE

SENSORS = 1000
LABELS = {"agent": "Agent", "baseline": "Baseline script", "bare": "Bare paho"}


class Measurement(NamedTuple):
    reading_count: int
    cpu_seconds: float  # of all threads
    model_seconds: float
    medians: dict  # of the first sensor at lead 24, by timestamp


def measure_backlog(kind, hours, step):
    """Measure one program until it is idle again. One extra round of readings closes the last hour."""
    messages = list(generate_readings(SENSORS, range(START, START + hours * HOUR + 1, step)))
    with run_subscriber(kind, len(messages)) as subscriber:
        subscriber.wait_until_idle()
        sink, cpu_before = subscriber.sink, subscriber.read_cpu_seconds()
        subscriber.publish_backlog(messages)
        subscriber.wait_until(
            lambda: sink.point_count >= SENSORS * hours * LEADS or "Done" in subscriber.log.read_text()
        )
        subscriber.wait_until_idle()
        medians = {line.split()[-1]: float(re.search(rb"p50=([\d.]+)", line)[1]) for line in sink.samples}
        cpu_seconds = subscriber.read_cpu_seconds() - cpu_before
        return Measurement(len(messages), cpu_seconds, subscriber.gauges.model_seconds, medians)


def measure_programs(kinds, hours, step):
    """Return each program's measurement, after checking that agent and baseline forecast alike."""
    results = {kind: measure_backlog(kind, hours, step) for kind in kinds}
    actual, expected = results["agent"].medians, results["baseline"].medians
    assert len(actual) == len(expected) == hours, "an origin is missing"
    difference = max(abs(median - expected[time]) for time, median in actual.items())
    assert difference < 0.01, f"the agent's medians differ from the baseline's by {difference}"
    return results


def benchmark_hourly():
    """Measure hourly readings from 1,000 sensors, for 48 hours."""
    hours = 48
    results, scale = measure_programs(("agent", "baseline"), hours, HOUR), 1e6 / (SENSORS * hours)
    outside = {kind: result.cpu_seconds - result.model_seconds for kind, result in results.items()}
    rows = [
        (
            LABELS[kind],
            *(
                f"{seconds * scale:,.0f}"
                for seconds in (result.cpu_seconds, result.model_seconds, outside[kind])
            ),
            f"{outside[kind] / outside['baseline']:.2f}",
        )
        for kind, result in results.items()
    ]
    print_table(
        (
            "CPU µs for a reading and its forecast",
            "In all",
            "In the model",
            "Outside it",
            "Ratio outside it",
        ),
        rows,
    )


def benchmark_minutes():
    """Measure one-minute readings from 1,000 sensors, for 3 hours."""
    results = measure_programs(LABELS, 3, MINUTE)
    rates = {kind: result.reading_count / result.cpu_seconds for kind, result in results.items()}
    rows = [(LABELS[kind], f"{rate:,.0f}", f"{rate / rates['baseline']:.2f}") for kind, rate in rates.items()]
    print_table(("One-minute readings", "Readings a CPU-second", "Ratio"), rows)


def benchmark_idle():
    """Measure CPU use over 40 seconds without a message, with 100 known sensors."""
    with run_subscriber("agent") as subscriber:
        subscriber.publish_backlog(generate_readings(100, [START, START + HOUR]))
        subscriber.wait_until(lambda: subscriber.sink.point_count)
        subscriber.wait_until_idle()
        cpu_before = subscriber.read_cpu_seconds()
        time.sleep(40)
        print(f"\n{(subscriber.read_cpu_seconds() - cpu_before) / 40:.2%} of a core\n")


BENCHMARKS = {
    benchmark.__name__.removeprefix("benchmark_"): benchmark
    for benchmark in (
        benchmark_hourly,
        benchmark_minutes,
        benchmark_memory,
        benchmark_idle,
        benchmark_wear,
    )
}

for name in sys.argv[1:] or BENCHMARKS:
    print(BENCHMARKS[name].__doc__, flush=True)
    BENCHMARKS[name]()
