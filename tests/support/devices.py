"""An agent that accepts model updates, observed as its operator would observe it."""

import json

import numpy as np

from hazecast_edge.data.times import HOUR
from hazecast_edge.updates.manifest import compute_sha256
from tests.support.agents import AgentProcess, connect_mqtt, send_reading
from tests.support.models import build_tiny_model
from tests.support.releases import TOPICS

START = 1_735_689_600
FIRST_MODEL = build_tiny_model()


class Device(AgentProcess):
    def __init__(self, directory, url, public_key, name="roof", settings=""):
        directory.mkdir(parents=True, exist_ok=True)
        self.url, self.name, self.model_file = url, name, directory / "first.onnx"
        self.model_file.write_bytes(FIRST_MODEL)
        (directory / "site.toml").write_text(f'name = "{name}"\ntimezone = "UTC"\n{settings}')
        trust = ["--trust", public_key] if public_key else []
        super().__init__(
            directory,
            "--config",
            directory / "site.toml",
            "--broker",
            url,
            "--model",
            self.model_file,
            *trust,
        )

    def is_serving(self, model):
        return self.get_status().get("model_sha256") == compute_sha256(model)

    def wait_for_model(self, model):
        self.wait_for_status(model_sha256=compute_sha256(model))

    def wait_for_verdict(self, outcome, reason="", sequence=None):
        """Return the device's status report once its verdict matches the arguments."""
        verdict = None
        with connect_mqtt(self.url) as client:
            client.subscribe(TOPICS.format_status_topic(self.name))
            for message in client.iter_messages(90):
                report = json.loads(message.payload)
                if (
                    (verdict := report["verdict"])
                    and verdict["outcome"] == outcome
                    and reason in verdict["reason"]
                    and sequence in (None, verdict["sequence"])
                ):
                    return report
        raise AssertionError(
            f"No {outcome!r} verdict with {reason!r}; the last is {verdict}\n{self.read_log()}"
        )


def send_hours(url, hours, sensor="garden"):
    """Publish one reading for each of `hours`. Values change slowly, so persistence forecasts them well."""
    with connect_mqtt(url) as client:
        for hour in hours:
            send_reading(
                client, sensor, START + hour * HOUR, pm25=round(20 + 3 * np.sin(hour / 4) + hour % 3, 1)
            )
