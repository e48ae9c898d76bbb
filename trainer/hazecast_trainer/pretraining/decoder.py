"""Decodes a sensor's recent hours, its regression's forecast and the weather into hourly quantiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.starter_stages import (
    FIT_QUALITY_SIZE,
    HISTORY_HOURS,
    NEIGHBOUR_HOURS,
    REGRESSION_MEMORY_DAYS,
    RESIDUAL_HOURS,
)
from hazecast_edge.inference.statistics import FLOOR_OFFSET, FLOOR_SHARE, LEVEL_MEMORY_DAYS, SUMMARY_SIZE
from hazecast_trainer.pretraining.corpus import TARGETS
from hazecast_trainer.pretraining.layers import Architecture, ResidualBlock, split_missing

_HEAD_COUNT = len(REGRESSION_MEMORY_DAYS)
_HISTORY_SPAN_EDGES = (*range(12), *range(12, 30, 2), *range(30, 97, 6), 120, 144, 168, 240, 336, 504, 672)
_NEIGHBOUR_SPAN_EDGES = (0, 1, 2, 3, 6, 12, 24, NEIGHBOUR_HOURS)
_RESIDUAL_SPAN_EDGES = (0, 1, 3, 6, 12, 24, RESIDUAL_HOURS)
_COVERAGE_SPAN_EDGES = (0, 6, 24, 168, HISTORY_HOURS)
_PROFILE_MEMORY_DAYS = (2, 7, 40)
_TEXTURE_LAGS, _TEXTURE_MEMORY_HOURS = (1, 4, 24), (6, 48, 400)
_TYPICAL_LEVELS = (25, 50, 25, 45, 10, 700)  # µg/m³, for each of TARGETS
_SOURCE_COUNT = _HEAD_COUNT + len(_PROFILE_MEMORY_DAYS) + 2  # curves that the decoder mixes


class Decoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, context_width = architecture.decoder_width, architecture.context_width
        ages, leads = torch.arange(HISTORY_HOURS - 1.0, -1, -1)[:, None], torch.arange(1.0, LEADS + 1)
        buffers = {
            "level_kernel": torch.exp(-ages / (24 * LEVEL_MEMORY_DAYS)),
            "history_spans": _build_span_kernels(_HISTORY_SPAN_EDGES),
            "neighbour_spans": _build_span_kernels(_NEIGHBOUR_SPAN_EDGES),
            "residual_spans": _build_span_kernels(_RESIDUAL_SPAN_EDGES),
            "coverage_spans": functional.normalize(_build_span_kernels(_COVERAGE_SPAN_EDGES), 1, dim=0),
            "texture_kernels": torch.exp(-ages[24:] / torch.tensor(_TEXTURE_MEMORY_HOURS)),
            "profile_weights": torch.exp(
                -torch.arange(27.0, -1, -1) / torch.tensor(_PROFILE_MEMORY_DAYS)[:, None]
            ),
            # From a day that starts with lead 1 to the origin and the leads.
            "day_to_leads": torch.eye(24).repeat(1, 5)[:, 23:],
            "typical_logs": torch.tensor(_TYPICAL_LEVELS).log()[:, None],
            "lead_features": torch.exp(-leads[:, None] / torch.tensor([1.5, 4, 10, 24, 60])),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        history_size = len(_HISTORY_SPAN_EDGES) + len(_COVERAGE_SPAN_EDGES) - 2
        history_size += len(_TEXTURE_LAGS) * len(_TEXTURE_MEMORY_HOURS) + 5  # two levels and three rises
        comparison_size = 3 * (len(_NEIGHBOUR_SPAN_EDGES) - 1) + _HEAD_COUNT * (len(_RESIDUAL_SPAN_EDGES) - 1)
        origin_size = _SOURCE_COUNT + width + 1
        context_size = (
            history_size + comparison_size + origin_size + len(TARGETS) + SUMMARY_SIZE + FIT_QUALITY_SIZE
        )
        self.context = nn.Sequential(
            nn.Linear(context_size, context_width),
            nn.SiLU(),
            nn.Dropout(architecture.dropout),
            nn.Linear(context_width, 128),
            nn.SiLU(),
            nn.Linear(128, 5 * width),
        )
        self.input = nn.Linear(_SOURCE_COUNT + 1, width)
        self.lead_offset = nn.Parameter(0.3 * torch.randn(5, width))
        self.blocks = nn.ModuleList(
            ResidualBlock(width, (dilation, -dilation)) for dilation in architecture.decoder_dilations
        )
        self.head = nn.Linear(width, 6 + 2 * _SOURCE_COUNT)
        for parameter in self.head.parameters():
            nn.init.normal_(parameter, std=0.01)

    def forward(
        self,
        history: Tensor,
        neighbours: Tensor,
        summary: Tensor,
        weekly_profile: Tensor,
        regression: Tensor,
        fit_quality: Tensor,
        embedding: Tensor,
        target: Tensor,
    ) -> Tensor:
        """Return [B, LEADS, 4] in µg/m³: mean, p10, p50 and p90. See docs/model-format.md."""
        values, observed = split_missing(history)
        values, weight = values.relu(), observed @ self.level_kernel + 1e-8
        level = values @ self.level_kernel / weight
        floor = FLOOR_SHARE * level + FLOOR_OFFSET
        unit = level + floor
        logs = torch.log((values + floor) / unit) * observed
        last, log_level = logs[:, -1:], logs @ self.level_kernel / weight

        regression, present = split_missing(regression)
        regression, present = regression.clamp(-4, 4) + log_level[:, :, None] * present, present[:, :1]
        both = observed[:, None, -RESIDUAL_HOURS:] * present[:, :, :RESIDUAL_HOURS]
        residuals = logs[:, None, -RESIDUAL_HOURS:] - regression[:, :, :RESIDUAL_HOURS]
        profiles = self._compute_profiles(logs, observed, weekly_profile)
        sources = torch.cat(
            [regression[:, :, RESIDUAL_HOURS - 1 :], profiles], 1
        )  # the origin, then each lead
        context = [
            _average_spans(logs, observed, self.history_spans),
            torch.log(observed @ self.coverage_spans + 0.03),
            self._compute_texture(logs, observed),
            unit.log() - target @ self.typical_logs,
            log_level,
            torch.tanh(3 * (last - logs[:, -4:-1])),
            self._compare_neighbours(neighbours, logs, observed, floor, unit),
            _average_spans(residuals, both, self.residual_spans).flatten(1),
            sources[:, :, 0],
            embedding[:, 0],
            present[:, :, RESIDUAL_HOURS - 1],
            target,
            summary,
            fit_quality,
        ]
        offset, early_offset, gain, late_offset, late_gain = self.context(torch.cat(context, 1))[
            :, None
        ].chunk(5, 2)

        present, now, ahead = present[:, :, RESIDUAL_HOURS - 1 :], sources[:, :, :1], sources[:, :, 1:]
        features = torch.cat([ahead, present[:, :, 1:]], 1).transpose(1, 2)
        hidden = self._embed_leads(features, offset, early_offset) + embedding[:, 1:]
        hidden = self.blocks[0](hidden) * (1 + gain.tanh())
        hidden = self.blocks[1](hidden) * (1 + late_gain.tanh()) + late_offset
        for block in self.blocks[2:]:
            hidden = block(hidden)
        outputs = self.head.weight @ functional.silu(hidden).transpose(1, 2) + self.head.bias[:, None]
        log_forecast = self._mix_sources(outputs, last[:, :, None], now, ahead)
        return (log_forecast.clamp(-8, 7).exp() * unit[:, :, None] - floor[:, :, None]).transpose(1, 2)

    def _embed_leads(self, features: Tensor, offset: Tensor, early_offset: Tensor) -> Tensor:
        """Return [B, LEADS, width] from `features` [B, LEADS, feature] and two offsets [B, 1, width].

        One matrix product adds all terms, since ONNX Runtime's broadcasting is slow on short rows.
        """
        lead_terms = torch.cat(
            [self.lead_features, self.lead_features[:, 2:3], self.lead_features[:, :1] ** 0], 1
        )
        shared_weights = torch.cat([self.input.weight.T, self.lead_offset])
        zeros = 0 * offset[:, :, :1]  # adds the batch axis; `expand` exports operators that devices refuse
        weights = torch.cat([shared_weights + zeros, early_offset, offset + self.input.bias], 1)
        return torch.cat([features, lead_terms + zeros], 2) @ weights

    def _mix_sources(self, outputs: Tensor, last: Tensor, now: Tensor, ahead: Tensor) -> Tensor:
        """Fade from the last hour, moved along the sources' curves, to an equilibrium that mixes them."""
        level, decay_rate, correction, lower, upper, mean_shift, equilibrium_weights, change_weights = (
            outputs.split([1] * 6 + [_SOURCE_COUNT] * 2, 1)
        )
        equilibrium = level + ((equilibrium_weights + 0.2) * ahead).sum(1, keepdim=True)
        moved = last + ((change_weights + 0.1) * (ahead - now)).sum(1, keepdim=True)
        persistence = torch.exp(-functional.softplus(2 * decay_rate - 2.5).cumsum(2))
        median = equilibrium + persistence * (moved - equilibrium) + 0.3 * correction
        spread = (1.005 - persistence).sqrt()
        offsets = [0.3 * mean_shift + 0.1, -functional.softplus(lower), 0 * lower, functional.softplus(upper)]
        return median + spread * torch.cat(offsets, 1)

    def _compute_profiles(self, logs: Tensor, observed: Tensor, weekly_profile: Tensor) -> Tensor:
        """Return [B, 5, 1 + LEADS]: the daily cycle at four memories, and the weekly cycle."""
        by_day, observed = logs.reshape(-1, 28, 24), observed.reshape(-1, 28, 24)
        day_means = by_day.sum(2, keepdim=True) / (observed.sum(2, keepdim=True) + 1e-6)
        anomalies = (by_day - day_means).clamp(-1.5, 1.5) * observed
        daily = (
            (self.profile_weights @ anomalies) / (self.profile_weights @ observed + 0.5) @ self.day_to_leads
        )
        long_daily = weekly_profile.reshape(-1, 7, 24).mean(1, keepdim=True)  # starts with the origin
        long_daily = torch.cat([long_daily] * 5, 2)[:, :, : LEADS + 1]
        weekly = weekly_profile[:, None, : LEADS + 1] - long_daily
        return 2 * torch.cat([daily, long_daily, weekly], 1)

    def _compute_texture(self, logs: Tensor, observed: Tensor) -> Tensor:
        """Return the log of the mean absolute change, at three lags and three memories."""
        earlier_logs, earlier_observed = (
            torch.stack([series[:, 24 - lag : -lag] for lag in _TEXTURE_LAGS], 1)
            for series in (logs, observed)
        )
        pairs = earlier_observed * observed[:, None, 24:]
        changes = (logs[:, None, 24:] - earlier_logs).abs() * pairs
        return torch.log(
            4 * (changes @ self.texture_kernels) / (pairs @ self.texture_kernels + 0.3) + 0.08
        ).flatten(1)

    def _compare_neighbours(
        self, neighbours: Tensor, logs: Tensor, observed: Tensor, floor: Tensor, unit: Tensor
    ) -> Tensor:
        """Return span means of the neighbours' unusual lead over the sensor, its size and its coverage."""
        values, known = split_missing(neighbours)
        both = known * observed[:, -NEIGHBOUR_HOURS:]
        gaps = (torch.log((values.relu() + floor) / unit) - logs[:, -NEIGHBOUR_HOURS:]) * both
        gaps = (gaps - gaps.sum(1, keepdim=True) / (both.sum(1, keepdim=True) + 1)).clamp(-2, 2)
        terms = torch.stack([3 * gaps, 3 * gaps.abs(), both], 1)
        return _average_spans(terms, both[:, None], self.neighbour_spans).flatten(1)


def _build_span_kernels(edges: tuple[int, ...]) -> Tensor:
    """Return [hour, span]: 1 where an hour's age lies between successive `edges`."""
    ages = torch.arange(edges[-1] - 1, -1, -1)[:, None]
    return ((ages >= torch.tensor(edges[:-1])) & (ages < torch.tensor(edges[1:]))).float()


def _average_spans(values: Tensor, known: Tensor, kernels: Tensor) -> Tensor:
    return ((values * known) @ kernels) / (known @ kernels + 1e-6)
