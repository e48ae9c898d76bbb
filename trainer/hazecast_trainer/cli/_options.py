"""Options that several of the trainer's commands share, chiefly those for reading history."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.cli._options import INPUT_FILE, OUTPUT_FILE, config_option
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_edge.data.outlook import Outlook
    from hazecast_trainer.readers import Hints, History

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

THRESHOLD_RANGE = click.FloatRange(0, 2000, min_open=True)  # µg/m³


def combine_options(*options: Decorator) -> Decorator:
    """Return a decorator that adds `options` in the given order."""

    def add_options(callback: Callback) -> Callback:
        for option in reversed(options):
            callback = option(callback)
        return callback

    return add_options


outlook_option = click.option(
    "--outlook",
    "outlook_file",
    type=INPUT_FILE,
    help="A table of past weather forecasts, with the columns issued,time, then the quantities.",
)
target_option = click.option(
    "--target",
    type=click.Choice(FORECAST_POLLUTANTS, case_sensitive=False),
    default="pm25",
    help="The pollutant.",
)
standard_option = click.option(
    "--standard",
    type=click.Choice(list(STANDARDS), case_sensitive=False),
    help="The air quality index.  [default: the site's, or us-2024]",
)
sites_option = click.option(
    "--prefix",
    help="The site's MQTT topic prefix; 'city/#' covers every site under city.  [default: hazecast]",
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this Dask cluster.")

_reader_options = combine_options(
    click.option(
        "--timezone",
        metavar="ZONE",
        help="The site's time zone, such as Europe/Warsaw. It applies to timestamps without an offset.",
    ),
    config_option,
    sites_option,
    click.option(
        "--column",
        "columns",
        metavar="QUANTITY=HEADER[:UNIT]",
        multiple=True,
        help="Map a column, such as pm25=field4, temperature=T1:F, time=Logged or sensor=Site.",
    ),
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="The field order of an ambiguous date such as 01/02/03.",
    ),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, if a number such as 1,234 is ambiguous.",
    ),
    click.option(
        "--stamps",
        type=click.Choice(["start", "end"]),
        help="Whether a timestamp starts or ends its period.  [default: from the file, else start]",
    ),
    click.option(
        "--sensor", metavar="NAME", help="The name of the only sensor, or for files that name none."
    ),
    click.option("--only", metavar="NAME", multiple=True, help="Read only these sensors; * is a wildcard."),
    click.option("--encoding", default="utf-8", help="The encoding of text files, such as cp1252 or utf-16."),
)


def pass_history(callback: Callback) -> Callback:
    """Add FILE... and the reader options, and call `callback` with `config` and `history` in their place."""
    return _add_history_reader(callback, required=True)


def pass_optional_history(callback: Callback) -> Callback:
    """Decorate like `pass_history`, but pass `history=None` if no FILE is given."""
    return _add_history_reader(callback, required=False)


def pass_history_files(callback: Callback, required: bool = True) -> Callback:
    """Decorate like `pass_history`, but read nothing: pass `config`, `files` and `hints`."""

    @functools.wraps(callback)
    def invoke_with_config(timezone: str | None, config_file: Path | None, **options: Any) -> None:
        from hazecast_edge.config.loader import load_config
        from hazecast_trainer.readers import Hints

        _check_outputs_are_not_inputs({**options, "config_file": config_file})
        hints = Hints(**{field.name: options.pop(field.name) for field in dataclasses.fields(Hints)})
        config = load_config(
            config_file,
            allow_wildcard=True,
            timezone=timezone,
            prefix=options.pop("prefix"),
            answers__standard=options.pop("standard", None),
            broker__url=options.pop("broker", None),
        )
        callback(config=config, hints=hints, **options)

    files_argument = click.argument(
        "files", metavar="FILE..." if required else "[FILE...]", nargs=-1, required=required
    )
    return files_argument(_reader_options(invoke_with_config))


def load_history(
    files: Sequence[str], config: Config, hints: Hints, targets: Sequence[str] = ("pm25",)
) -> History:
    """Return the history in `files`, and print the reader's warnings to stderr."""
    from hazecast_trainer.readers import read_history

    history = read_history(files, config, hints, targets)
    for warning in history.warnings:
        click.echo(f"Note: {warning}", err=True)
    return history


def load_outlooks(outlook_file: Path | None, config: Config, history: History) -> list[Outlook]:
    """Return the outlooks in --outlook, read with the hints of `history`; none without that option."""
    from hazecast_trainer.readers import read_outlooks

    return read_outlooks(outlook_file, config, history.hints) if outlook_file else []


def _add_history_reader(callback: Callback, required: bool) -> Callback:
    @functools.wraps(callback)
    def invoke_with_history(files: Sequence[str], config: Config, hints: Hints, **options: Any) -> None:
        from hazecast_trainer.readers.site_names import qualify_sensor_settings

        # A history without PM2.5 is valid if it has the command's --target.
        targets = options.get("targets", [options.get("target", "pm25")]) or FORECAST_POLLUTANTS
        if options.get("index_file"):  # the overall index takes any pollutant
            targets = FORECAST_POLLUTANTS
        if history := load_history(files, config, hints, targets) if files else None:
            config = qualify_sensor_settings(config, history.raw.sensors)
        callback(config=config, history=history, **options)

    return pass_history_files(invoke_with_history, required)


def _check_outputs_are_not_inputs(options: Mapping[str, Any]) -> None:
    """Refuse to overwrite an input, which may be the user's only copy of a history or a model."""
    inputs, outputs = set[Path](), list[Path]()
    for parameter in click.get_current_context().command.params:
        value = options.get(parameter.name or "")
        for path in value if isinstance(value, tuple) else (value,):
            if isinstance(path, Path) and parameter.type is OUTPUT_FILE:
                outputs.append(path)
            elif isinstance(path, Path) or (isinstance(path, str) and isinstance(parameter, click.Argument)):
                inputs.add(Path(path).resolve())
    for path in outputs:
        if path.is_file() and path.resolve() in inputs:
            raise UserError(f"Writing {path} would replace an input file. Give another output path.")
