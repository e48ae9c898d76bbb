"""Parameter types and options that commands of both programs share."""

from pathlib import Path

import click


class _OutputFile(click.Path):
    """A path whose directory must exist, so that a command fails before its work and not after."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(str(value), param, ctx)))
        if not path.parent.is_dir():
            self.fail(f"the directory {path.parent} does not exist; create it first.", param, ctx)
        return path


INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = _OutputFile(dir_okay=False, writable=True)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

config_option = click.option(
    "--config",
    "config_file",
    type=INPUT_FILE,
    envvar="HAZECAST_CONFIG",
    show_envvar=True,
    help="The site's configuration file (TOML).",
)
broker_option = click.option(
    "--broker", metavar="URL", help="The MQTT broker: mqtt://host:port or mqtts://host:port."
)
prefix_option = click.option("--prefix", help="The site's name and MQTT topic prefix.  [default: hazecast]")
timezone_option = click.option(
    "--timezone", metavar="ZONE", help="The site's time zone, such as Europe/Warsaw."
)
state_option = click.option(
    "--state", type=DIRECTORY, help="The agent's state directory.  [default: ~/.local/state/hazecast]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
start_option = click.option(
    "--from", "start", metavar="T", help="Skip data before this time, which is UTC unless it has an offset."
)
influx_url_option = click.option(
    "--influx", "influx__url", metavar="URL", help="The InfluxDB server that stores hours and forecasts."
)
influx_bucket_option = click.option(
    "--bucket", "influx__bucket", metavar="NAME", help="The InfluxDB bucket or database."
)
influx_org_option = click.option(
    "--org", "influx__org", metavar="NAME", help="The organisation, in InfluxDB 2."
)
