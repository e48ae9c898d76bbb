"""Scores a network on cities that it was not trained on, with sound, short, useless and no outlooks."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from hazecast_edge.inference.weather_features import PAST_WEATHER_HOURS, WEATHER_CHANNELS
from hazecast_trainer.pretraining.corpus import Station
from hazecast_trainer.pretraining.sampling import BatchSampler, SamplingSettings

type TensorBatch = dict[str, Tensor]

HELD_OUT_CITIES = frozenset(
    {"Bangkok", "Bishkek", "Guadalajara", "Hanoi", "Hyderabad", "Lianyungang", "London", "Lucknow"}
    | {"Patna", "Pittsburgh", "Sacramento", "Wenzhou"}
)
_SCORED_LEADS = np.array([1, 3, 6, 12, 24, 48, 72, 96])
_SHORT_OUTLOOK_HOURS = 36
_SETTINGS = SamplingSettings(
    sequence_count=16,
    weather_sequence_count=16,
    day_count=196,
    origin_count=48,
    augment=False,
    archive_share=1,
    noise_outlook_share=0,
)


def draw_validation_batches(
    stations: list[Station], batch_count: int, device: str, target_weights: tuple[float, ...]
) -> dict[str, list[TensorBatch]]:
    """Return batches for each outlook condition. All conditions have the same sequences and origins."""
    sampler = BatchSampler(stations, replace(_SETTINGS, target_weights=target_weights))
    batches = [
        {name: torch.from_numpy(array).to(device) for name, array in sampler.draw_batch(seed).items()}
        for seed in range(batch_count)
    ]
    return {
        "outlook": batches,
        "short outlook": [
            _remove_weather(batch, PAST_WEATHER_HOURS + _SHORT_OUTLOOK_HOURS) for batch in batches
        ],
        "stale outlook": [_remove_weather(batch, PAST_WEATHER_HOURS) for batch in batches],
        "unrelated outlook": [_swap_weather(batch) for batch in batches],
        "no outlook": [_remove_weather(batch, 0) for batch in batches],
    }


@torch.no_grad()
def score_network(network: nn.Module, batches: list[TensorBatch]) -> tuple[Tensor, float]:
    """Return the median's MAE over persistence's at each scored lead, and the coverage of p10-p90."""
    totals = []
    for batch in batches:
        forecast, expected = (
            network(batch)[:, :, _SCORED_LEADS - 1],
            batch["expected"][:, :, _SCORED_LEADS - 1],
        )
        terms = [
            (forecast[..., 2].relu() - expected).abs() / batch["scale"][..., None],
            (batch["history"][..., -1:] - expected).abs() / batch["scale"][..., None],
            (forecast[..., 1] <= expected) & (expected <= forecast[..., 3]),
            expected.isfinite(),
        ]
        totals.append(torch.stack([term.nansum((0, 1)) for term in terms]))
    error, persistence_error, covered, count = torch.stack(totals).sum(0)
    return error / persistence_error.mean(), float(covered.sum() / count.sum())


def _remove_weather(batch: TensorBatch, first_hour: int) -> TensorBatch:
    """Remove each origin's weather from `first_hour` of its window; with 0, remove past weather too."""
    weather, past_weather = batch["weather"].clone(), batch["past_weather"].clone()
    weather[:, :, first_hour:, : len(WEATHER_CHANNELS)] = torch.nan
    if first_hour == 0:
        past_weather[..., : len(WEATHER_CHANNELS)] = torch.nan
    return batch | {"weather": weather, "past_weather": past_weather}


def _swap_weather(batch: TensorBatch) -> TensorBatch:
    """Give each sequence the weather of another."""
    return batch | {name: batch[name].roll(1, 0) for name in ("weather", "past_weather")}
