"""Encodes the sensors' coordinates as the measurement `location`.

Coordinates are configuration, not stored rows. They bypass the outbox, so that moving a sensor changes no
earlier point and never looks like a loss to the verifier.
"""

from hazecast_edge.config.site import Config
from hazecast_edge.sinks.influx.line_protocol import escape_tag


def encode_location_lines(config: Config, time: int) -> list[bytes]:
    """Return a line at `time` (Unix seconds) for each sensor that has coordinates."""
    site_tag = f",site={escape_tag(config.site_tag)}" if config.site_tag else ""
    return [
        f"location,sensor={escape_tag(name)}{site_tag} latitude={sensor.latitude:.6f},"
        f"longitude={sensor.longitude:.6f},indoor={sensor.indoor:d} {time}\n".encode()
        for name, sensor in config.sensors.items()
        if sensor.coordinates and name and name.isprintable()  # line protocol has no escape for a newline
    ]
