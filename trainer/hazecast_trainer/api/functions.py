"""The API's functions. Results are Polars frames, or pandas frames if the history is a pandas frame."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.hourly_csv import add_raw_columns
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_edge.inference import model_file
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.api.arguments import (
    Configuration,
    File,
    Frame,
    Time,
    check_argument_names,
    create_training_options,
    emit_warnings,
    match_frame_type,
    parse_time_argument,
    read_outlook_argument,
    read_site,
    select_standard,
    to_list,
    translate_errors,
)
from hazecast_trainer.api.results import Comparison, Model, Report
from hazecast_trainer.evaluation.backtest import (
    forecast_latest,
    list_backtest_warnings,
    list_input_warnings,
    run_backtest,
    run_overall_backtest,
)
from hazecast_trainer.evaluation.frames import to_forecast_frame, to_hourly_frame, to_index_frame
from hazecast_trainer.evaluation.index_table import iter_index_rows
from hazecast_trainer.evaluation.verdicts import derive_verdicts
from hazecast_trainer.evaluation.verification import verify_forecasts
from hazecast_trainer.readers import Hints, Source
from hazecast_trainer.reports.python_arguments import to_python_arguments


@translate_errors
def read_history(
    *sources: Source,
    timezone: str | None = None,
    config: Configuration | None = None,
    columns: Mapping[str, str] | None = None,
    target: str = "pm25",
    **hints: Any,
) -> Frame:
    """Return files, directories or data frames as screened hours: `time`, `sensor`, then the quantities.

    `columns` maps quantities to headers, as in `{"pm25": "field4"}`. `hints` are the other options of
    `hazecast inspect`: `date_order`, `decimal`, `stamps`, `sensor`, `only` and `encoding`.
    A source without PM2.5 is refused unless it has the `target`.
    """
    if isinstance(hints.get("only"), str):
        hints["only"] = [hints["only"]]
    column_options = [f"{quantity}={header}" for quantity, header in (columns or {}).items()]
    flattened = [source for argument in sources for source in to_list(argument)]
    check_argument_names(hints, Hints)
    reader_hints = Hints(columns=column_options, **hints)
    history, site_config = read_site(flattened, timezone, config, [target], reader_hints)
    table = screen_hours(history.raw, site_config).table
    # When a frame is read again, `pm25_raw` overrides even an edited `pm25`, so add it only with a `config`.
    if config:
        table = add_raw_columns(table, history.raw)
    return match_frame_type(to_hourly_frame(table, history.zone), flattened)


@translate_errors
def train(
    history: Source,
    *,
    until: Time | None = None,
    targets: str | Sequence[str] = (),
    outlook: Source | None = None,
    timezone: str | None = None,
    config: Configuration | None = None,
    **options: Any,
) -> Model:
    """Return a model fitted to the hours before `until`. `options` are those of `hazecast train`.

    `targets` defaults to every pollutant with enough history. `model` may also be a scikit-learn regressor.
    """
    # This imports scikit-learn, which forecasting and scoring do not need.
    from hazecast_trainer.training import train_model
    from hazecast_trainer.training.site_history import list_unused_column_warnings

    targets = targets or options.pop("target", ())
    names = (targets,) if isinstance(targets, str) else tuple(targets)
    parsed, site_config = read_site(history, timezone, config, names or FORECAST_POLLUTANTS)
    training_options = create_training_options(parsed, until, options | {"targets": names})
    result = train_model(
        parsed.raw, site_config, training_options, read_outlook_argument(outlook, site_config)
    )
    emit_warnings([*list_unused_column_warnings(parsed), *result.summary.warnings], depth=1)
    return Model(model_file.Model(result.model_bytes))


@translate_errors
def compare(
    kind: str,
    history: Source,
    *,
    until: Time | None = None,
    outlook: Source | None = None,
    elsewhere: Source | None = None,
    queries: int = 60,
    seeds: int = 3,
    timezone: str | None = None,
    config: Configuration | None = None,
    **options: Any,
) -> Comparison:
    """Compare the methods of one `kind`, as `hazecast compare` does. `options` are those of `train`."""
    from hazecast_trainer.comparison.dispatch import run_comparison
    from hazecast_trainer.comparison.holdout import ComparisonInputs

    for name, count in (("queries", queries), ("seeds", seeds)):
        if not (isinstance(count, int) and count >= 1):
            raise UserError(f"`{name}` is {count!r}, but must be a whole number, at least 1.")
    parsed, site_config = read_site(history, timezone, config)
    training_options = create_training_options(parsed, until, options)
    inputs = ComparisonInputs(
        parsed.raw, site_config, read_outlook_argument(outlook, site_config), training_options
    )
    other_site = None if elsewhere is None else read_site(elsewhere, None, None)[0].raw
    result = run_comparison(kind, inputs, other_site, queries, seeds)
    return Comparison(
        to_python_arguments(f"{result.verdict.headline}. {result.verdict.detail}"),
        match_frame_type(pl.DataFrame(result.rows, infer_schema_length=None, strict=False), history),
        tuple(map(to_python_arguments, result.method_notes)),
        result,
    )


@translate_errors
def load(model: File = "starter") -> Model:
    """Return the model in the file `model`, or by default the pretrained starter."""
    return Model(model_file.load_model(os.fspath(model)))


@translate_errors
def forecast(
    model: Model | File,
    history: Source,
    *,
    at: Time | None = None,
    target: str = "pm25",
    outlook: Source | None = None,
    daily: bool = False,
    timezone: str | None = None,
    config: Configuration | None = None,
) -> Frame:
    """Return `target` in µg/m³ for the 96 hours after each sensor's last reading up to `at`.

    The columns are `sensor, origin, lead, time, mean, p10, p50, p90`. With `daily`, they are
    `sensor, origin, day, mean, p10, p50, p90, threshold, chance`.
    """
    parsed, site_config = read_site(history, timezone, config, [target])
    origin = None if at is None else parse_time_argument(at, parsed.zone)
    loaded_model, outlooks = _resolve_model(model), read_outlook_argument(outlook, site_config)
    batches = forecast_latest(loaded_model, parsed, site_config, outlooks, origin, target=target)
    emit_warnings(list_input_warnings(loaded_model, parsed, batches[0].origin, outlooks, target), depth=1)
    return match_frame_type(to_forecast_frame(batches, parsed.zone, daily), history)


@translate_errors
def backtest(
    model: Model | File,
    history: Source,
    start: Time,
    *,
    every: int = 1,
    target: str = "pm25",
    outlook: Source | None = None,
    daily: bool = False,
    index: bool = False,
    standard: str | None = None,
    timezone: str | None = None,
    config: Configuration | None = None,
) -> Frame:
    """Return the forecasts that a device would have made at `start` and every `every` hours after it.

    The columns are those of `forecast`. With `index`, every pollutant is forecast and rated under `standard`,
    by default the site's, and the columns are `sensor, origin, day, index, category, pollutant`.
    """
    if every < 1 or every % 1:
        raise UserError(f"`every` is {every}, but must be a whole number of hours, at least 1.")
    parsed, site_config = read_site(history, timezone, config, FORECAST_POLLUTANTS if index else [target])
    loaded_model, first_origin = _resolve_model(model), parse_time_argument(start, parsed.zone)
    outlooks = read_outlook_argument(outlook, site_config)
    site_config = select_standard(site_config, standard)
    arguments = loaded_model, parsed, site_config, first_origin, outlooks, every
    if index:
        rating, sets = STANDARDS[site_config.answers.standard], run_overall_backtest(*arguments)
        rows = (row for forecasts in sets for row in iter_index_rows(forecasts, rating, parsed.zone))
        frame = to_index_frame(rows, parsed.zone)
    else:
        frame = to_forecast_frame(run_backtest(*arguments, target=target), parsed.zone, daily)
    emit_warnings(list_backtest_warnings(loaded_model, parsed, first_origin, outlooks, target), depth=1)
    return match_frame_type(frame, history)


@translate_errors
def verify(
    forecasts: Source,
    history: Source,
    *,
    daily: Source | None = None,
    threshold: float | None = None,
    target: str = "pm25",
    against: Mapping[str, Source] | None = None,
    standard: str | None = None,
    timezone: str | None = None,
    config: Configuration | None = None,
) -> Report:
    """Return the scores of `forecasts`, from any producer, against `history` and two baselines.

    `daily` is the matching table of daily forecasts, and `threshold` a daily mean in µg/m³.
    `against` names other forecasts to compare with, on the cells that all share. `standard` rates the
    observations for a table of indices; by default it is the site's.
    """
    if threshold is not None and not threshold > 0:
        raise UserError(f"`threshold` is {threshold}, but must be a daily mean above 0 µg/m³.")
    parsed, site_config = read_site(history, timezone, config, [target])
    site_config = select_standard(site_config, standard)
    result = verify_forecasts(forecasts, parsed, site_config, daily, threshold, target, against or {})
    hourly_scores, daily_scores = result.hourly, result.daily
    skill_rows = [
        {"baseline": baseline, "skill": skill.value, "low": skill.low, "high": skill.high}
        for baseline, skill in (hourly_scores.skill.items() if hourly_scores else ())
    ]
    comparisons = [
        item.scores.select(pl.lit(item.subject).alias("subject"), pl.all()) for item in result.comparisons
    ]
    frames: dict[str, Any] = {
        "skill": hourly_scores and pl.DataFrame(skill_rows).fill_nan(None),
        "head_to_head": pl.concat(comparisons, how="vertical_relaxed") if comparisons else None,
        **{
            name: getattr(hourly_scores, name, None)
            for name in ("overall", "by_lead", "by_sensor", "by_season")
        },
        "daily_means": daily_scores and daily_scores.means,
        "warnings": daily_scores and daily_scores.warnings,
        "reliability": daily_scores and daily_scores.reliability,
        "days": daily_scores
        and daily_scores.pairs.drop("climatology_chance", "day_before", "last_whole_day"),
    }
    return Report(
        verdict="\n".join(f"{verdict.headline} {verdict.detail}" for verdict in derive_verdicts(result)),
        notes=result.notes,
        _result=result,
        **{
            name: None if frame is None else match_frame_type(frame, history)
            for name, frame in frames.items()
        },
    )


def _resolve_model(model: Model | File) -> model_file.Model:
    return (model if isinstance(model, Model) else load(model)).file
