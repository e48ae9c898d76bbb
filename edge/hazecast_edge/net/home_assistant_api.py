"""A client for Home Assistant's REST API, which the trainer and the Home Assistant app share."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from hazecast_edge.data.times import DAY, format_time
from hazecast_edge.net.http_client import HttpRequestError, fetch_url

_JSON_HEADERS = {"Content-Type": "application/json"}
_STATISTICS_PATH = "services/recorder/get_statistics?return_response"
_STATISTICS_PERIOD = 180 * DAY  # of one request
_MAX_RESPONSE_BYTES = 200_000_000


class InvalidResponseError(HttpRequestError):
    """The response's body is not the expected JSON."""


class EntityAttributes(msgspec.Struct):
    """Integrations and users may give an attribute any type."""

    friendly_name: Any = None
    state_class: Any = None
    device_class: Any = None
    unit_of_measurement: Any = None


class EntityState(msgspec.Struct):
    entity_id: str
    state: str
    attributes: EntityAttributes


class CoreConfig(msgspec.Struct):
    time_zone: str
    latitude: float
    longitude: float
    state: str  # "RUNNING" once the integrations have loaded
    components: list[str]


class HourlyMean(msgspec.Struct):
    start: str  # ISO 8601, on the UTC hour
    mean: float | None = None


class _Statistics(msgspec.Struct):
    statistics: dict[str, list[HourlyMean]]


class _StatisticsResponse(msgspec.Struct):
    service_response: _Statistics


@dataclass(frozen=True)
class HomeAssistantClient:
    """Every method raises HttpRequestError on failure."""

    url: str  # without /api
    token: str = field(repr=False)

    def fetch_config(self) -> CoreConfig:
        return self._request_json("config", CoreConfig)

    def fetch_states(self) -> list[EntityState]:
        return self._request_json("states", list[EntityState])

    def iter_hourly_means(
        self, entity_ids: Collection[str], start: int, end: int
    ) -> Iterator[tuple[str, list[HourlyMean]]]:
        """Yield (entity id, means in its current unit) in chunks that cover [`start`, `end`)."""
        for period_start in range(start, end, _STATISTICS_PERIOD):
            body = {
                "start_time": format_time(period_start),
                "end_time": format_time(min(period_start + _STATISTICS_PERIOD, end)),
                "statistic_ids": list(entity_ids),
                "period": "hour",
                "types": ["mean"],
            }
            response = self._request_json(_STATISTICS_PATH, _StatisticsResponse, body)
            yield from response.service_response.statistics.items()

    def render_template[T](self, template: str, result_type: type[T], **variables: object) -> T:
        """Return the result of a Jinja `template` that outputs JSON."""
        return self._request_json("template", result_type, {"template": template, "variables": variables})

    def call_service(self, domain: str, service: str, **data: object) -> None:
        self._request_json(f"services/{domain}/{service}", msgspec.Raw, data)

    def _request_json[T](self, path: str, response_type: type[T], body: object = None) -> T:
        return request_json(f"{self.url}/api/{path}", self.token, response_type, body)


def request_json[T](url: str, token: str, response_type: type[T], body: object = None) -> T:
    """Return the decoded response to a GET of `url`, or to a POST of `body`. Raise HttpRequestError."""
    payload = None if body is None else msgspec.json.encode(body)
    response = fetch_url(url, _MAX_RESPONSE_BYTES, token, local=True, body=payload, headers=_JSON_HEADERS)
    try:
        return msgspec.json.decode(response, type=response_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidResponseError(url, f"unexpected response: {error}") from None
