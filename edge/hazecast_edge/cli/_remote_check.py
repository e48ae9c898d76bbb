"""The part of `hazecast-edge check` that applies and shows the remote configuration."""

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.overlay import apply_overlay, parse_overlay
from hazecast_edge.config.site import Config
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.updates.remote_config import read_remote_config
from hazecast_edge.updates.signatures import abbreviate_hex


def check_remote_config(local_config: Config) -> tuple[Config, list[tuple[str, str]]]:
    """Return the configuration that the agent would run with, and the (status, message) rows to print."""
    try:
        remote = read_remote_config(local_config)
    except UserError, OSError:  # the check of the state reports an unreadable one
        remote = None
    if not remote:
        return local_config, []
    installed, data = remote
    name = f"the remote configuration {abbreviate_hex(installed.sha256)}"
    try:
        config = apply_overlay(local_config, parse_overlay(data))
    except UserError as error:
        return local_config, [("FAIL", f"Configuration: the local file conflicts with {name}: {error}")]
    lines = [("", f"  {sanitize_text(line)}") for line in data.decode("utf-8-sig").splitlines()]
    return config, [("ok", f"Configuration: the local file, overlaid by {name}:"), *lines]
