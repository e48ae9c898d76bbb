"""A site's screened hours and outlooks, with the metadata and the feature graph that all targets share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import NO_GROUP
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import HOUR, create_fixed_zone, format_time, round_down_to_hour
from hazecast_edge.inference.inputs import get_origin_weather
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.inference.model_file import Model, load_model
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_edge.pipeline.table_replay import WeatherReplay
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.features.channels import ChannelStatistics
from hazecast_trainer.features.history_features import WINDOW_HOURS
from hazecast_trainer.features.site_features import SHORT_WINDOW_HOURS
from hazecast_trainer.features.site_graph import SiteGraph
from hazecast_trainer.readers import History
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.outlook_statistics import (
    compute_outlook_statistics,
    crop_outlooks,
    select_outlook_memory,
)

MIN_TRAINING_HOURS = 48
_MIN_CHANNEL_COVERAGE = 0.05  # as a fraction of the hours of the most complete target
_MIN_HOURS_FOR_SEASONS = 540 * 24  # with fewer, one unusual month would be learned as a season


class SiteHistory:
    """Built from a screened `table` that ends where training must. `groups` holds the neighbour groups."""

    def __init__(
        self,
        table: HourlyTable,
        groups: Ints,
        targets: tuple[str, ...],
        outlooks: Sequence[Outlook],
        starter: Model | None,
    ) -> None:
        hour_counts = _count_hours(table)
        min_count = _MIN_CHANNEL_COVERAGE * max(hour_counts[target] for target in targets)
        channels = [name for name, count in hour_counts.items() if name in targets or count >= min_count]
        self.sparse_channels = [name for name, count in hour_counts.items() if count and name not in channels]
        self.table = table = table.select_quantities(channels)
        self.groups, self.targets, self.starter = groups, targets, starter
        self.channel_statistics = {
            name: ChannelStatistics.from_values(name, table.get_column(name)) for name in channels
        }
        self.outlooks = crop_outlooks(outlooks, table)
        self.outlook_statistics = compute_outlook_statistics(self.outlooks)
        self.metadata = ModelMetadata(
            trained_targets=targets,
            channels=table.quantities,
            outlook_channels=tuple(self.outlook_statistics),
            outlook_memory=select_outlook_memory(self.outlooks, [*self.outlook_statistics]),
            window=WINDOW_HOURS,
            short_window=SHORT_WINDOW_HOURS,
            utc_offset=table.utc_offset,
            trained_from=table.start,
            trained_until=table.end,
        )
        self.graph = SiteGraph(
            self.metadata,
            self.channel_statistics,
            self.outlook_statistics,
            has_starter=starter is not None,
            include_seasons=table.length >= _MIN_HOURS_FOR_SEASONS,
        )
        self._outlook_by_hour: dict[int, Floats] = {}

    def find_outlook_hours(self) -> Bools:
        """Return a mask [hour] of the origins at which the newest outlook is not stale."""
        issued = np.array([-MAX_OUTLOOK_AGE, *(outlook.issued for outlook in self.outlooks)])
        newest = issued[np.searchsorted(issued, self.table.hours, "right") - 1]
        is_fresh: Bools = self.table.hours - newest <= MAX_OUTLOOK_AGE
        return is_fresh

    def replay_outlooks(self, hours: Ints) -> Floats:
        """Return the `outlook` input [row, lead, channel] that a device would have built at `hours`."""
        replay = WeatherReplay(self.outlooks, self.table.start % HOUR)
        for hour in sorted(set(hours.tolist()) - self._outlook_by_hour.keys()):
            origin = self.table.start + hour * HOUR
            weather = get_origin_weather(replay.advance_to(origin), self.metadata, self.targets[0], origin)
            self._outlook_by_hour[hour] = weather.outlook
        return np.array([self._outlook_by_hour[hour] for hour in hours.tolist()])


def create_site_history(
    raw: HourlyTable, config: Config, options: TrainingOptions, outlooks: Sequence[Outlook] = ()
) -> SiteHistory:
    """Screen the hours of `raw` that end by `options.until`, and keep the outdoor sensors if there are any.

    Raises `UserError` if a target has too few valid hours, or if none of `outlooks` applies to them.
    """
    starter, until = _load_starter(options.starter) if options.starter else None, options.until
    end = raw.end if until is None else min(raw.end, round_down_to_hour(until, raw.start % HOUR))
    if end > raw.start:
        table = screen_hours(raw.slice_hours(raw.start, end), config).table
    else:
        table = raw.slice_hours(end, end)
    candidates = [name for name in TARGETS if name in options.targets or not options.targets]
    groups = assign_groups(table.sensors, config)
    has_readings = ~np.isnan(table.select_quantities(candidates).values).all(axis=(1, 2))
    is_outdoor = has_readings & (groups != NO_GROUP)
    is_used = is_outdoor if is_outdoor.any() else has_readings
    sensors = tuple(table.sensors[index] for index in np.flatnonzero(is_used).tolist())
    table = replace(table, sensors=sensors, values=table.values[is_used])

    targets = _select_targets(table.select_quantities(candidates), options)
    hours = table.hours[~np.isnan(table.select_quantities(targets).values).all(axis=(0, 2))].tolist()
    table = table.slice_hours(hours[0], hours[-1] + HOUR)
    site = SiteHistory(table, groups[is_used], targets, outlooks, starter)
    if outlooks and not site.outlook_statistics:
        raise UserError(
            "None of the outlooks was issued in the training period, so there is nothing to learn from them. "
            "Fetch earlier ones with `hazecast outlook --from`, or train without --outlook."
        )
    return site


def list_unused_column_warnings(history: History) -> list[str]:
    """Return a warning if `history` was read from columns that are no known quantity."""
    names = [*dict.fromkeys(name for report in history.reports for name in report.unused_names)]
    if not names:
        return []
    return [
        f"Not used as inputs: {format_input_names(names)}. "
        "To train on such a column, declare it as [quantities.NAME] in the --config."
    ]


def _load_starter(name: str) -> Model:
    model = load_model(name)
    if model.info.trained_targets or not model.info.starter_targets:
        raise UserError(f"{name} is a site's or an older model, not a starter. `hazecast starter` makes one.")
    return model


def _select_targets(candidates: HourlyTable, options: TrainingOptions) -> tuple[str, ...]:
    """Return the quantities that have enough hours. Raises `UserError` if a requested target has too few."""
    hour_counts = _count_hours(candidates)
    targets = tuple(name for name, count in hour_counts.items() if count >= MIN_TRAINING_HOURS)
    if targets and set(options.targets) <= set(targets):
        return targets
    name = max((name for name in hour_counts if name not in targets), key=hour_counts.__getitem__)
    zone = create_fixed_zone(candidates.utc_offset)
    period = "" if options.until is None else f" before {format_time(options.until, zone)}"
    raise UserError(
        f"Training needs valid {name} readings in at least {MIN_TRAINING_HOURS} hours, and found "
        f"{hour_counts[name]}{period}. `hazecast inspect` shows what was read. "
        "The starter model needs no history."
    )


def _count_hours(table: HourlyTable) -> dict[str, int]:
    """Return, for each quantity, the number of hours in which some sensor has a value."""
    counts = (~np.isnan(table.values)).any(axis=0).sum(axis=0)
    return dict(zip(table.quantities, counts.tolist(), strict=True))
