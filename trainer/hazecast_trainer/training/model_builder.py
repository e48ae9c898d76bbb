"""Turns fitted stages into a model file, with their out-of-fold skill and the site's daily parameters."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, RECENT_HOURS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, create_fixed_zone
from hazecast_edge.inference.metadata import DayShape, LeadSkill, ModelMetadata
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.onnx_stages import INFERENCE_BATCH_SIZE
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.features.feature_set import LEAD_HOURS
from hazecast_trainer.features.model_export import export_model
from hazecast_trainer.models.onnx_builder import Tensor
from hazecast_trainer.training.calibration import OBSERVED_OFFSETS, compute_credibility, fit_day_shapes
from hazecast_trainer.training.dataset import Origins
from hazecast_trainer.training.samples import gather_at_offsets
from hazecast_trainer.training.site_stage import SiteStage

SKILL_LEADS = (1, 3, 6, 12, 24, 48, 72, 96)
_TIMED_RUN_COUNT = 5


@dataclass(frozen=True)
class EvaluatedStage:
    """A stage that is in the site's graph, and its out-of-fold skill at `origins`."""

    stage: SiteStage
    origins: Origins
    forecast: Tensor
    skill: tuple[LeadSkill, ...]
    day_shapes: tuple[DayShape, ...]

    @property
    def mae(self) -> float:
        """The mean over `SKILL_LEADS`, in µg/m³."""
        return float(np.mean([lead.mae for lead in self.skill]))


def evaluate_stage(stage: SiteStage, origins: Origins) -> EvaluatedStage:
    """Export and check `stage`, and score it at `origins`, with every lead and no dropout."""
    dataset, site = stage.dataset, stage.dataset.site
    samples = dataset.extract_samples(origins, np.tile(LEAD_HOURS, (len(origins), 1)))
    curves = stage.predict_out_of_fold(samples, origins.hours)
    observed = gather_at_offsets(dataset.values, origins.sensors, origins.hours, OBSERVED_OFFSETS)
    local_hours = (site.table.hours[origins.hours] + site.table.utc_offset) // HOUR % 24
    priors = (site.starter.info if site.starter else ModelMetadata()).days
    day_shapes = fit_day_shapes(
        curves, observed, local_hours, priors, compute_credibility(dataset.hour_count)
    )
    skill = _compute_lead_skill(curves, observed)
    return EvaluatedStage(stage, origins, stage.build_forecast(origins), skill, day_shapes)


def build_model_file(stages: Sequence[EvaluatedStage]) -> bytes:
    """Return the file with `stages`. The first gives the day shapes, and PM2.5's the skill and threshold."""
    site, by_target = stages[0].stage.dataset.site, {each.stage.dataset.target: each for each in stages}
    metadata = msgspec.structs.replace(site.metadata, days=stages[0].day_shapes)
    if "pm25" in by_target:
        threshold = _compute_daily_threshold(site.table)
        metadata = msgspec.structs.replace(metadata, threshold=threshold, skill=by_target["pm25"].skill)
    site_graph = site.graph.base.graph.build_model(
        **{f"forecast_{target}": (each.forecast, (LEADS, len(OUTPUTS))) for target, each in by_target.items()}
    )
    waveforms = {name: statistics.waveform for name, statistics in site.channel_statistics.items()}
    outlook_waveforms = [statistics.waveform for statistics in site.outlook_statistics.values()]
    return export_model(site_graph, site.starter, metadata, waveforms, outlook_waveforms)


def measure_latency(model_bytes: bytes, evaluated: EvaluatedStage) -> float:
    """Return one stage's CPU microseconds per forecast in a full batch, on this machine."""
    model, dataset = Model(model_bytes), evaluated.stage.dataset
    inputs = dataset.build_inputs(evaluated.origins.select_rows(slice(INFERENCE_BATCH_SIZE)))
    model.run(inputs, dataset.target)  # warm-up
    start = time.thread_time()
    for _ in range(_TIMED_RUN_COUNT):
        model.run(inputs, dataset.target)
    return (time.thread_time() - start) / (_TIMED_RUN_COUNT * len(inputs.own)) * 1e6


def _compute_lead_skill(curves: Floats, observed: Floats) -> tuple[LeadSkill, ...]:
    skill, origin_index = [], RECENT_HOURS - 1
    for lead in SKILL_LEADS:
        if (rows := ~np.isnan(observed[:, origin_index + lead])).any():
            persistence, actual = observed[rows, origin_index], observed[rows, origin_index + lead]
            _, p10, p50, p90 = curves[rows, lead - 1].T
            metrics = np.abs(p50 - actual), np.abs(persistence - actual), (p10 <= actual) & (actual <= p90)
            skill.append(LeadSkill(lead, *(round(float(metric.mean()), 3) for metric in metrics)))
    return tuple(skill)


def _compute_daily_threshold(table: HourlyTable) -> float | None:
    """Return the 80th percentile of the daily means in µg/m³, or None if it is 0 or no day is complete."""
    means = Observations(table, create_fixed_zone(table.utc_offset)).daily
    means = means[~np.isnan(means)]
    return round(float(np.quantile(means, 0.8)), 2) or None if len(means) else None
