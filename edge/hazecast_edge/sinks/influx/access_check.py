"""The InfluxDB part of `hazecast-edge check`. It stores nothing."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.net.influx_query import InfluxQueryClient, InfluxQueryError
from hazecast_edge.sinks.influx.influx_transport import InfluxTransport
from hazecast_edge.storage.state import open_reader


def check_influx(
    settings: InfluxConfig, state_directory: Path
) -> Iterator[tuple[Literal["ok", "note", "FAIL"], str]]:
    """Check write and read permission, and repeat the alarms that the agent has stored."""
    with closing(InfluxTransport(settings)) as transport:
        # Some versions reject an empty body, but only after validating everything else.
        transport.post_lines(b"\n")
        is_identified = transport.get_server_kind() != "unknown"
    yield "ok", f"InfluxDB: {settings.url} lets us write to {settings.bucket}"
    if not (settings.verify and is_identified):
        cause = "/ping does not identify the server" if settings.verify else "[influx] verify is false"
        yield "note", f"InfluxDB: {cause}, so lost points and withheld values are not corrected."
    else:
        try:
            InfluxQueryClient(settings).run_query("SHOW MEASUREMENTS LIMIT 1")
        except InfluxQueryError as error:
            yield "FAIL", f"{error} To write without verification, set [influx] verify = false."
    alarms = {}
    with suppress(UserError), open_reader(state_directory) as state:  # absent before the first run
        alarms = state.values.alarms
    for subject, message in alarms.items():
        if subject.startswith("influx"):
            yield "FAIL", f"The agent's latest alarm: {message}"
