"""Names the sensors of several sites `SENSOR@PREFIX`, because two sites may use the same sensor name."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config


def qualify_sensor_name(sensor_name: str, site: str) -> str:
    return f"{sensor_name}@{site}"


def qualify_sensor_settings(
    config: Config, sensor_names: Sequence[str], site_configs: Mapping[str, Config] | None = None
) -> Config:
    """Return `config` with a `[sensors.NAME]` for each qualified name, if its prefix covers several sites.

    Settings come from the site's entry in `site_configs`, or else from `config`. Each site gets its own
    neighbour groups, because a device never sees another site's sensors.
    """
    if not config.has_wildcard:
        return config
    sensors = {}
    for qualified_name in sensor_names:
        name, separator, site = qualified_name.rpartition("@")
        if separator and config.covers_site(site):
            site_sensors = (site_configs or {}).get(site, config).sensors
            settings = config.sensors.get(qualified_name) or site_sensors.get(name) or SensorConfig()
            devices = [
                replace(each, id=qualify_sensor_name(each.id, site)) for each in settings.installations
            ]
            group = qualify_sensor_name(settings.group, site)
            sensors[qualified_name] = replace(settings, group=group, devices=tuple(devices))
        else:  # from a file, which names no site
            candidates = (
                each.sensors.get(qualified_name) for each in (*(site_configs or {}).values(), config)
            )
            sensors[qualified_name] = next(filter(None, candidates), SensorConfig())
    return replace(config, sensors=sensors)
