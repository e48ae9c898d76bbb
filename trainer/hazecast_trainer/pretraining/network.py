"""The starter network: a weather encoder, a ridge regression on its basis, and a decoder.

The encoder and the decoder are exported to ONNX. The device repeats `StarterNetwork.fit_regression` in NumPy,
in `hazecast_edge.inference.weather_regression`.
"""

import math

import torch
from torch import Tensor, nn

from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.starter_stages import (
    REGRESSION_MEMORY_DAYS,
    RESIDUAL_HOURS,
)
from hazecast_edge.inference.statistics import LEVEL_MEMORY_DAYS
from hazecast_trainer.pretraining.decoder import Decoder
from hazecast_trainer.pretraining.encoder import WeatherEncoder
from hazecast_trainer.pretraining.layers import Architecture

_HEAD_COUNT = len(REGRESSION_MEMORY_DAYS)


class StarterNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.encoder, self.decoder = WeatherEncoder(architecture), Decoder(architecture)
        self.prior_mean = nn.Parameter(torch.zeros(architecture.basis_size))
        self.prior_log_precision = nn.Parameter(torch.full((_HEAD_COUNT, architecture.basis_size), 1.5))
        self.register_buffer("memory_days", torch.tensor(REGRESSION_MEMORY_DAYS)[:, None], persistent=False)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Return [sequence, origin, LEADS, 4] for a batch from `BatchSampler`."""
        sequence_count, origin_count = batch["fit_day"].shape
        weather_count = len(batch["weather"])
        target = batch["target"][:, None].expand(-1, origin_count, -1).flatten(0, 1)
        coefficients, centre, fit_quality = self.fit_regression(batch, weather_count)
        basis, present, embedding = self.encoder(
            batch["weather"].flatten(0, 1), target[: weather_count * origin_count]
        )
        hours = slice(-RESIDUAL_HOURS - LEADS, None)
        regression = coefficients @ (basis[:, hours] - centre[:, None]).mT
        regression = regression.masked_fill(present[:, hours].mT == 0, math.nan)

        def pad_rows(values: Tensor, fill: float) -> Tensor:
            return torch.cat([values, values.new_full((len(target) - len(values), *values.shape[1:]), fill)])

        forecast = self.decoder(
            *(batch[name].flatten(0, 1) for name in ("history", "neighbours", "summary", "weekly_profile")),
            pad_rows(regression, math.nan),
            pad_rows(fit_quality, 0),
            pad_rows(embedding, 0),
            target,
        )
        return forecast.unflatten(0, (sequence_count, origin_count))

    def fit_regression(self, batch: dict[str, Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Fit the first `count` sequences' anomalies to the basis, on the days up to each origin's `fit_day`.

        Returns, with a row for each origin: coefficients [head, basis], the basis's running mean [basis], and
        the fit's quality [FIT_QUALITY_SIZE].
        """
        basis, present, _ = self.encoder(batch["past_weather"], batch["target"][:count])
        basis, present = (part.unflatten(1, (-1, 24)) for part in (basis * present, present))
        days = torch.arange(basis.shape[1], device=basis.device)
        hour_counts = present.sum(2)

        def compute_weights(last_days: Tensor, memory_days: Tensor | float) -> Tensor:
            ages = last_days[..., None] - days
            return torch.exp(-ages.clamp(min=0) / memory_days) * (ages >= 0)

        def compute_centre(last_days: Tensor) -> Tensor:
            weights = compute_weights(last_days, LEVEL_MEMORY_DAYS)
            return (weights @ basis.sum(2)) / (weights @ hour_counts + 1e-3)

        centred = (basis - compute_centre(days)[:, :, None]) * present
        anomalies, fit_days = batch["anomalies"][:count, :, :, None] * present, batch["fit_day"][:count]
        shared_hours = (batch["observed"][:count, :, :, None] * present).sum(2)
        # A day's Gram matrix is shared by the site's sensors, and scaled by each one's coverage of that day.
        gram = (centred.mT @ centred).flatten(2) * shared_hours / hour_counts.clamp(min=1)
        daily = (
            torch.cat([gram, (centred * anomalies).sum(2), anomalies.square().sum(2), shared_hours], 2) / 24
        )
        weights = compute_weights(fit_days[:, :, None], self.memory_days).flatten(1, 2)
        size = len(self.prior_mean)
        gram, cross, squares, day_count = (
            (weights @ daily).reshape(-1, _HEAD_COUNT, daily.shape[2]).split([size**2, size, 1, 1], 2)
        )
        gram, precision = gram.unflatten(2, (size, size)), self.prior_log_precision.exp()
        coefficients = solve_ridge(gram + torch.diag_embed(precision), cross + precision * self.prior_mean)
        squares = squares + 0.2
        prior_gain = self.prior_mean * (2 * cross - gram @ self.prior_mean)
        quality = [
            ((coefficients * cross).sum(2, keepdim=True) / squares).clamp(-1, 2) * 2,
            (prior_gain.sum(2, keepdim=True) / squares).clamp(-1, 1) * 2,
            torch.log(4 * squares / (day_count + 0.8)) / 2,
            torch.log1p(day_count.clamp(max=100)) / 3,
        ]
        return coefficients, compute_centre(fit_days).flatten(0, 1), torch.cat(quality, 2).flatten(1)


def solve_ridge(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.linalg.solve_ex(matrix, vector[..., None])[0][..., 0]
