"""Runs a comparison of hourly history by its name, for the Python API."""

from dataclasses import replace

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.comparison.daily_table import aggregate_daily_table
from hazecast_trainer.comparison.holdout import ComparisonInputs
from hazecast_trainer.comparison.imputers import compare_imputers
from hazecast_trainer.comparison.index_estimation import compare_index_estimators
from hazecast_trainer.comparison.models import compare_models
from hazecast_trainer.comparison.result import ComparisonResult
from hazecast_trainer.comparison.selectors import compare_selectors
from hazecast_trainer.comparison.tuners import compare_tuners
from hazecast_trainer.tuning.workers import use_workers

_KINDS = ("imputers", "selectors", "models", "tuners", "index")
_DEFAULT_TRIAL_COUNT = 16


def run_comparison(
    kind: str, inputs: ComparisonInputs, other_site: HourlyTable | None, query_count: int, seed_count: int
) -> ComparisonResult:
    """`other_site` applies to "selectors", `query_count` to "models" and `seed_count` to "tuners"."""
    if kind not in _KINDS:
        raise UserError(f"`kind` is {kind!r}, but must be one of {', '.join(_KINDS)}.")
    options, trial_count = inputs.options, inputs.options.trials or _DEFAULT_TRIAL_COUNT
    with use_workers(options.jobs, options.scheduler):
        if kind == "selectors":
            elsewhere = replace(inputs, raw=other_site, config=Config(), outlooks=()) if other_site else None
            return compare_selectors(inputs, elsewhere, _ignore_progress)
        if kind == "models":
            return compare_models(inputs, query_count, _ignore_progress)
        if kind == "tuners":
            return compare_tuners(inputs, trial_count, seed_count, _ignore_progress)
        raw = inputs.raw
        end = raw.end if options.until is None else min(max(options.until, raw.start + 1), raw.end)
        table = screen_hours(raw.slice_hours(raw.start, end), inputs.config).table
        if kind == "imputers":
            groups = assign_groups(table.sensors, inputs.config)
            return compare_imputers(table, groups, options.seed, _ignore_progress)
        return compare_index_estimators(
            aggregate_daily_table(table), trial_count, options.seed, _ignore_progress
        )


def _ignore_progress(**_: object) -> None:
    pass
