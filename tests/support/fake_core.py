"""A fake of Home Assistant Core's REST API. It renders no template, but returns `registry`."""

import json
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hazecast_edge.data.times import format_time
from tests.support.background_serving import BackgroundServing

MICROGRAMS = "μg/m³"  # with the Greek letter, as Core writes it


class FakeCore(BackgroundServing, ThreadingHTTPServer):
    token = "core-token"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_port
        self.config = {
            "time_zone": "Europe/Warsaw",
            "latitude": 52.229676,
            "longitude": 21.012229,
            "state": "RUNNING",
            "components": ["mqtt", "recorder"],
        }
        self.states, self.registry = {}, {}
        self.statistics = {}  # by entity id: means by epoch hour. None disables the recorder.
        self.notifications, self.statistics_starts = [], []

    def add_entity(self, entity_id, device_class="pm25", unit=MICROGRAMS, state=8, **registry_entry):
        attributes = {"device_class": device_class, "unit_of_measurement": unit}
        self.states[entity_id] = {
            "entity_id": entity_id,
            "state": str(state),
            "attributes": {key: value for key, value in attributes.items() if value},
        }
        self.registry[entity_id] = registry_entry

    def add_device(self, name, entities, device=None, **registry_entry):
        """`entities` maps each id to the positional arguments of `add_entity`."""
        device = {"id": next(iter(entities)), "name": name, "entity_ids": list(entities)} | (device or {})
        for entity_id, arguments in entities.items():
            self.add_entity(entity_id, *arguments, device=device, **registry_entry)

    def route_request(self, path, body):
        """Return the response's JSON value, or None for an error."""
        match path.partition("?")[0].split("/")[2:]:
            case ["config"]:
                return self.config
            case ["states"]:
                return list(self.states.values())
            case ["states", entity_id]:
                return self.states.get(entity_id)
            case ["template"]:
                return [self.registry[entity_id] for entity_id in body["variables"]["entity_ids"]]
            case ["services", "persistent_notification", "create"]:
                self.notifications.append(body["message"])
                return []
            case ["services", "recorder", "get_statistics"] if self.statistics is not None:
                return {"service_response": {"statistics": self._select_statistics(body)}}

    def _select_statistics(self, body):
        start, end = (datetime.fromisoformat(body[key]).timestamp() for key in ("start_time", "end_time"))
        self.statistics_starts.append(start)
        return {
            entity_id: [
                {"start": format_time(hour), "mean": mean}
                for hour, mean in means.items()
                if start <= hour < end
            ]
            for entity_id, means in self.statistics.items()
            if entity_id in body["statistic_ids"]
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        result = self.server.route_request(self.path, json.loads(body or "null"))
        self.send_response_only(400 if result is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())

    do_POST = do_GET  # noqa: N815
