"""Runs pretraining from a corpus directory to a model file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hazecast_edge.data.forecasts import RECENT_HOURS
from hazecast_edge.inference.metadata import DayShape, ModelMetadata
from hazecast_edge.inference.starter_stages import HISTORY_HOURS
from hazecast_trainer.features.model_export import export_starter
from hazecast_trainer.pretraining.corpus import TARGETS, Station, link_stations, read_corpus
from hazecast_trainer.pretraining.loop import Recipe, train_network
from hazecast_trainer.pretraining.network import StarterNetwork
from hazecast_trainer.pretraining.onnx_export import convert_network
from hazecast_trainer.pretraining.validation import (
    HELD_OUT_CITIES,
    TensorBatch,
    draw_validation_batches,
    score_network,
)
from hazecast_trainer.training.calibration import fit_day_shapes

_VALIDATION_BATCH_COUNT = 6


class PretrainingResult(NamedTuple):
    model_bytes: bytes
    # For PM2.5 in the held-out cities, by outlook condition: MAE over persistence's, and p10-p90 coverage.
    scores: dict[str, tuple[float, float]]


def pretrain_starter(
    directory: Path, recipe: Recipe, checkpoint: Path, report_progress: Callable[[int, float], None]
) -> PretrainingResult:
    """Train on the corpus in `directory` but for `HELD_OUT_CITIES`, and validate on those."""
    stations = read_corpus(directory)
    held_out = [station for station in stations if station.city in HELD_OUT_CITIES]
    training = [station for station in stations if station.city not in HELD_OUT_CITIES]
    network = train_network(link_stations(training), recipe, checkpoint, report_progress)
    return finish_starter(network, link_stations(held_out or training))


def finish_starter(network: StarterNetwork, stations: list[Station]) -> PretrainingResult:
    """Score `network` on `stations`, calibrate its daily quantiles there, and export it."""
    conditions = draw_validation_batches(stations, _VALIDATION_BATCH_COUNT, "cpu", (1, 0, 0, 0, 0, 0))
    scores = {}
    for condition, batches in conditions.items():
        errors, coverage = score_network(network, batches)
        scores[condition] = float(errors.mean()), coverage
    metadata = ModelMetadata(
        starter_targets=TARGETS,
        trained_targets=(),
        window=HISTORY_HOURS,
        short_window=0,
        days=_calibrate_days(network, conditions["outlook"] + conditions["no outlook"]),
    )
    return PretrainingResult(export_starter(convert_network(network), metadata), scores)


@torch.no_grad()
def _calibrate_days(network: StarterNetwork, batches: list[TensorBatch]) -> tuple[DayShape, ...]:
    """Fit the day shapes with days that start at any hour, since the starter knows no time zone."""
    curves = torch.cat([network(batch).flatten(0, 1) for batch in batches]).relu().numpy()
    observed = torch.cat(
        [
            torch.cat([batch["history"][..., -RECENT_HOURS:], batch["expected"]], 2).flatten(0, 1)
            for batch in batches
        ]
    )
    return fit_day_shapes(curves, observed.numpy(), np.arange(len(curves)) % 24, ModelMetadata().days, 1)
