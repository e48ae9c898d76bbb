"""Converts the API's arguments, and words errors and warnings for a Python caller."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import date, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
from msgspec.structs import replace

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config, parse_settings
from hazecast_edge.config.site import Config
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_edge.data.times import parse_time
from hazecast_trainer import readers
from hazecast_trainer.evaluation.frames import to_pandas
from hazecast_trainer.readers import Hints, History, Source
from hazecast_trainer.readers.hints import NO_HINTS
from hazecast_trainer.reports.python_arguments import to_python_arguments

if TYPE_CHECKING:
    from hazecast_trainer.training import TrainingOptions

Frame = Any  # a Polars or pandas DataFrame
File = str | os.PathLike[str]
Time = str | date  # ISO 8601 text, a date or a datetime; a naive one is in the site's zone
Configuration = File | Mapping[str, Any]  # a TOML file, or its content


def translate_errors[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Make the `UserError`s of `function` name Python arguments instead of command-line options."""

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except UserError as error:
            raise UserError(to_python_arguments(str(error))) from error.__cause__

    return call_function


def read_site(
    source: Source,
    timezone: str | None,
    configuration: Configuration | None,
    targets: Sequence[str] = ("pm25",),
    hints: Hints = NO_HINTS,
) -> tuple[History, Config]:
    if unknown := [target for target in targets if target not in FORECAST_POLLUTANTS]:
        raise UserError(f"`target` is {unknown[0]!r}, but must be one of {', '.join(FORECAST_POLLUTANTS)}.")
    if isinstance(configuration, Mapping):
        try:
            config = parse_settings(
                {**configuration} | ({"timezone": timezone} if timezone else {}), Path.cwd()
            )
        except ValueError as error:
            raise UserError(f"`config`: {error}") from None
    else:
        config = load_config(None if configuration is None else Path(configuration), timezone=timezone)
    history = readers.read_history(to_list(source), config, hints, targets)
    emit_warnings(history.warnings, depth=2)
    return history, config


def create_training_options(history: History, until: Time | None, options: dict[str, Any]) -> TrainingOptions:
    from hazecast_trainer.training import TrainingOptions

    check_argument_names(options, TrainingOptions)
    return TrainingOptions(
        until=None if until is None else parse_time_argument(until, history.zone), **options
    )


def check_argument_names(arguments: Mapping[str, Any], options_class: Any) -> None:
    names = [option.name for option in fields(options_class)]
    if unknown := [name for name in arguments if name not in names]:
        raise UserError(f"There is no argument `{unknown[0]}`. The options are {', '.join(names)}.")


def select_standard(config: Config, standard: str | None) -> Config:
    if standard is None:
        return config
    if standard not in STANDARDS:
        raise UserError(f"`standard` is {standard!r}, but must be one of {', '.join(STANDARDS)}.")
    return replace(config, answers=replace(config.answers, standard=standard))


def to_list(source: Source) -> list[Source]:
    return list(source) if isinstance(source, list | tuple) else [source]


def emit_warnings(messages: Iterable[str], depth: int) -> None:
    """Attribute `messages` to the user's call, which is `depth` frames above this function's caller."""
    for message in messages:
        warnings.warn(to_python_arguments(message), stacklevel=3 + depth)  # 1 is for `translate_errors`


def match_frame_type(frame: pl.DataFrame, source: Source) -> Frame:
    is_pandas = type(to_list(source)[0]).__module__.partition(".")[0] == "pandas"
    return to_pandas(frame) if is_pandas else frame


def read_outlook_argument(source: Source | None, config: Config) -> list[Outlook]:
    return [] if source is None else readers.read_outlooks(source, config)


def parse_time_argument(time: Time, zone: tzinfo) -> int:
    return parse_time(str(time), zone)
