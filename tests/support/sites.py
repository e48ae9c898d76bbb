"""A running agent with its web page, for a simulated site whose history ends at the current hour."""

import json
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np

from hazecast_edge.data.sensor_names import to_topic_level
from hazecast_edge.data.times import DAY, HOUR
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import AgentProcess, connect_mqtt, send_reading

MARKUP = """<img src=x onerror="document.title='hacked'"> a/b #1 & \\"""


def get_current_hour():
    """Return the current hour's start. Skip an hour's last 45 s, so that a test stays in one hour."""
    if (seconds_left := HOUR - time.time() % HOUR) < 45:
        time.sleep(seconds_left)
    return int(time.time()) // HOUR * HOUR


class Site(AgentProcess):
    def __init__(self, directory, broker, config="", *options, **keyword_options):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "site.toml").write_text(config)
        default_options = [
            "--broker",
            broker.url,
            "--config",
            directory / "site.toml",
            "--http",
            "127.0.0.1:0",
            "--grace",
            0.3,
        ]
        super().__init__(directory, *default_options, *options, **keyword_options)
        self.broker = broker

    @property
    def url(self):
        return self.read_log().rpartition("The page is at ")[2].split()[0]

    def get(self, path, **query):
        with urlopen(f"{self.url}{path}?{urlencode(query)}", timeout=60) as response:
            return json.load(response)

    def publish_series(self, series, last_hour, prefix="hazecast"):
        """Publish each sensor's hourly PM2.5 values or reading dictionaries, ending at `last_hour`."""
        hour_count = max(map(len, series.values()))
        with connect_mqtt(self.broker.url) as client:
            for hours_back in range(hour_count, 0, -1):
                for name, values in series.items():
                    if hours_back <= len(values) and (value := values[-hours_back]) is not None:
                        reading = value if isinstance(value, dict) else {"pm25": value}
                        send_reading(
                            client,
                            to_topic_level(name),
                            last_hour - (hours_back - 1) * HOUR,
                            prefix,
                            **reading,
                        )
        closed_hour = last_hour if last_hour + HOUR < time.time() else last_hour - HOUR
        self.wait_until(lambda: hour_count == 1 or self.is_closed_through(closed_hour), "the hours to close")

    def is_closed_through(self, hour):
        return (self.get_status()["closed_hour"] or "") >= time.strftime("%Y-%m-%dT%H:%M", time.gmtime(hour))


def simulate_series(days, sensors, last_hour, seed=0, utc_offset=0):
    """Return hourly PM2.5 by sensor, ending at `last_hour`."""
    table = simulate_site(
        days, sensors, seed=seed, start=last_hour + HOUR - days * DAY, utc_offset=utc_offset, gap_fraction=0
    ).table
    return dict(zip(table.sensors, np.round(table.get_column("pm25").astype(float), 1).tolist(), strict=True))


@contextmanager
def run_site_with_faults(directory, broker, config="", days=3, sensors=2, **keyword_options):
    """Yield a site with healthy sensors, one named in HTML markup, one saturated and one silent."""
    now = get_current_hour()
    series = simulate_series(days, sensors + 3, now, **keyword_options)
    markup_values, saturated, silent = (series.popitem()[1] for _ in range(3))
    series |= {
        MARKUP: markup_values,
        "depot": [*saturated[:-8], *[999.9] * 8],
        "shed": [*silent[:-9], *[None] * 9],
    }
    with Site(directory, broker, config) as site:
        site.publish_series(series, now)
        site.wait_until(lambda: site.get("api/sensor", name=next(iter(series)))["forecast"]["provisional"])
        yield site
