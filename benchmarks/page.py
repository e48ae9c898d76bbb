"""What the page and the API cost the agent: `python -m benchmarks.page [--sensors 200]`. Linux only.

Two agents ingest the same readings, one without the page and one under 40 clients that poll continuously.
"""

import argparse
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from hazecast_edge.data.times import HOUR
from tests.support.servers import Mosquitto
from tests.support.sites import Site, get_current_hour, simulate_series

PATHS = ("", "api/status", "api/sensors", "api/sensor?name=market", "metrics", "healthz")
CLIENTS = 40


def fetch_size(url):
    with urlopen(url, timeout=120) as response:
        return len(response.read())


def measure_request(site, path):
    """Return the size of the response, and the agent's CPU seconds for it."""
    time.sleep(1.1)  # a response is cached for a second
    cpu_clock = ~site.process.pid << 3 | 2  # as `clock_getcpuclockid` returns it
    started = time.clock_gettime(cpu_clock)
    return fetch_size(site.url + path), time.clock_gettime(cpu_clock) - started


@contextmanager
def run_clients(site, count):
    """Run `count` polling clients. Each has its own query string, so that they share no cached response."""
    stop_event, evicted_paths = threading.Event(), []

    def poll_page(number):
        path = PATHS[number % len(PATHS)]
        while not stop_event.is_set():
            try:
                fetch_size(f"{site.url}{path}{'&' if '?' in path else '?'}client={number}")
            except ConnectionError:  # there are more clients than slots, so the server evicts a slow one
                evicted_paths.append(path)

    with ThreadPoolExecutor(CLIENTS) as pool:
        futures = [pool.submit(poll_page, number) for number in range(count)]
        try:
            yield
        finally:
            stop_event.set()
    for future in futures:
        future.result()
    if evicted_paths:
        print(f"  The server closed {len(evicted_paths)} connections without a response.")


def measure_agent(directory, sensors, serve_page):
    last_hour, hours = get_current_hour() - HOUR, min(max(2400 // sensors, 3), 48)
    series = simulate_series(4, sensors, last_hour)
    warmup_series = {name: values[-2 * hours : -hours] for name, values in series.items()}
    measured_series = {name: values[-hours:] for name, values in series.items()}
    options = () if serve_page else ("--http", "off")
    with Mosquitto(directory / "broker") as broker, Site(directory, broker, "", *options) as site:
        site.publish_series(warmup_series, last_hour - hours * HOUR)
        for path in PATHS if serve_page else ():
            responses = [measure_request(site, path) for _ in range(3)]
            milliseconds = 1000 * median(seconds for _, seconds in responses)
            print(f"  /{path:24}{milliseconds:7.1f} CPU ms{responses[0][0] / 1000:8.1f} kB")
        with run_clients(site, CLIENTS if serve_page else 0):
            started = time.perf_counter()
            site.publish_series(measured_series, last_hour)
            rate = sensors * hours / (time.perf_counter() - started)
        status = Path(f"/proc/{site.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=200)
    sensors = parser.parse_args().sensors
    with tempfile.TemporaryDirectory() as directory:
        without_page, with_page = (
            measure_agent(Path(directory, str(serve_page)), sensors, serve_page)
            for serve_page in (False, True)
        )
    print(
        f"Peak memory: {without_page[0]:.1f} MiB without the page, "
        f"{with_page[0]:.1f} with it: {with_page[0] - without_page[0]:+.1f} MiB"
    )
    print(
        f"Readings a second: {without_page[1]:.0f} without the page, "
        f"{with_page[1]:.0f} under {CLIENTS} clients"
    )


if __name__ == "__main__":
    main()
