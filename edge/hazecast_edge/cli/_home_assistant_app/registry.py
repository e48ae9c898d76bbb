"""Reads Home Assistant's device, entity and area registries, which REST exposes only to templates."""

from collections.abc import Iterable
from itertools import batched

import msgspec

from hazecast_edge.net.home_assistant_api import HomeAssistantClient

_BATCH_SIZE = 20  # a template's output is limited to 256 KiB
# Integrations whose entities are computed from other entities, which may be Hazecast's forecasts.
_HELPER_INTEGRATIONS = ("compensation", "filter", "group", "min_max", "statistics", "template")
_TEMPLATE = """
{%- set helper_ids = helper_integrations | map('integration_entities') | sum(start=[]) -%}
[{% for id in entity_ids %}
  {%- set device, entry = device_id(id), config_entry_id(id) -%}
  {%- set device_entity_ids = device_entities(device) | list if device else [id] -%}
  {%- set report_times = expand(device_entity_ids) | map(attribute='last_reported') | map('as_timestamp') -%}
  {{ {
    'integration': entry and config_entry_attr(entry, 'domain'),
    'is_helper': id in helper_ids,
    'area': area_name(id),
    'silent_seconds': as_timestamp(now()) - (report_times | max | default(0)),
    'device': device and {
      'id': device,
      'name': device_attr(device, 'name_by_user') or device_attr(device, 'name'),
      'model_id': (device_attr(device, 'model_id') or '') | string,
      'identifiers': (device_attr(device, 'identifiers') or []) | map('last') | map('string') | list,
      'is_service': device_attr(device, 'entry_type') == 'service',
      'entity_ids': device_entity_ids,
    },
  } | tojson }}{{ '' if loop.last else ',' }}
{% endfor %}]
"""


class Device(msgspec.Struct):
    id: str
    name: str | None = None
    model_id: str = ""
    identifiers: tuple[str, ...] = ()
    is_service: bool = False  # a web service instead of hardware
    entity_ids: tuple[str, ...] = ()


class RegistryEntry(msgspec.Struct):
    """The metadata of one entity that its state lacks."""

    integration: str | None = None
    is_helper: bool = False
    area: str | None = None
    silent_seconds: float = 0  # since any entity of its device was last written
    device: Device | None = None


def fetch_registry_entries(
    client: HomeAssistantClient, entity_ids: Iterable[str]
) -> dict[str, RegistryEntry]:
    """Return the entry of each of `entity_ids`. Raise HttpRequestError."""
    entries: dict[str, RegistryEntry] = {}
    for batch in batched(entity_ids, _BATCH_SIZE, strict=False):
        results = client.render_template(
            _TEMPLATE, list[RegistryEntry], entity_ids=batch, helper_integrations=_HELPER_INTEGRATIONS
        )
        entries.update(zip(batch, results, strict=True))
    return entries
