"""Applies a lower bound to particle forecasts during smoke, of which the corpus has too few examples."""

import torch
from torch import Tensor, nn

from hazecast_edge.data.forecasts import LEADS, P50
from hazecast_edge.inference.starter_stages import HISTORY_HOURS
from hazecast_trainer.features.curves import MIN_SMOKE_LEVELS
from hazecast_trainer.pretraining.corpus import TARGETS
from hazecast_trainer.pretraining.layers import split_missing

_THRESHOLD_RATIO, _MAX_THRESHOLD_FACTOR = 6, 8  # to the usual level, and to the minimum threshold
_PLUME_RATIO = 3  # to the usual level: the highest median after a plume has passed
# For mean, p10, p50 and p90: the fraction of the smoke level that persists, and its half-life in hours.
_FRACTIONS, _HALF_LIVES = (1, 0.7, 1, 1.25), (60, 10, 48, 240)
# A step is a rise within two hours, of at least this ratio and this multiple of the minimum threshold.
_STEP_RATIO, _STEP_RISE, _STEP_MEMORY_HOURS = 1.8, 1.3, 120


class SmokeFloor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        leads, ages = torch.arange(1.0, LEADS + 1), torch.arange(HISTORY_HOURS - 1, -1, -1)[:, None]
        self.min_thresholds = torch.tensor([[MIN_SMOKE_LEVELS.get(target, 1e9)] for target in TARGETS])
        # The last week counts little, so that a long episode does not become the usual level.
        self.usual_kernel = torch.where(ages < 168, 1 / 16, 1.0)
        self.hold, self.step_hold = ((18 - leads) / 12).clamp(0, 1), ((12 - leads) / 6).clamp(0, 1)
        self.floor = torch.tensor(_FRACTIONS)[:, None] * 0.5 ** (leads / torch.tensor(_HALF_LIVES)[:, None])

    def forward(self, forecast: Tensor, history: Tensor, target: Tensor) -> Tensor:
        """Return `forecast` [B, LEADS, OUTPUTS], unchanged unless `history` ends in smoke.

        After two hours above the smoke threshold, the median starts at the last hour for six leads, and every
        output has a slowly falling floor. A lone hour far above it may be a plume: the median starts there
        too, but is near the usual level again after 18 hours. Where the air is often polluted, smoke stays
        under the threshold, and shows as a step instead: that holds the first six leads, with no floor.
        """
        forecast, (values, observed) = forecast.transpose(1, 2), split_missing(history)
        values = values.relu()
        usual = torch.exp(torch.log(values + 1) @ self.usual_kernel / (observed @ self.usual_kernel + 1e-6))
        minimum = target @ self.min_thresholds
        threshold = (_THRESHOLD_RATIO * usual).maximum(minimum).minimum(_MAX_THRESHOLD_FACTOR * minimum)
        last = values[:, -1:]
        sustained = last.minimum(values[:, -2:-1] + last * (1 - observed[:, -2:-1]))
        smoke_weight = (2 * sustained / threshold - 2).clamp(0, 1)
        jump_weight = (last / threshold - 2).clamp(0, 1)
        plume_weight = jump_weight * (2 - 2 * sustained / threshold).clamp(0, 1)
        step_weight = _detect_step(values, observed, sustained, minimum) * (2 * sustained / usual - 4).clamp(
            0, 1
        )
        hold = (smoke_weight.maximum(jump_weight) * self.hold).maximum(step_weight * self.step_hold)
        log_median = torch.log(forecast[:, P50] + 1e-3)
        to_last = torch.log(last + 1e-3) - log_median
        to_usual = -(log_median - torch.log(_PLUME_RATIO * usual)).relu()
        shift = hold * to_last + plume_weight * (1 - self.hold) * to_usual
        floor = (smoke_weight * sustained)[:, None] * self.floor
        return (forecast * shift.exp()[:, None]).maximum(floor).transpose(1, 2)


def _detect_step(values: Tensor, observed: Tensor, sustained: Tensor, min_threshold: Tensor) -> Tensor:
    """Return a weight [B, 1] in [0, 1]: 1 if a recent step led to a level that `sustained` still holds."""
    earlier = slice(-_STEP_MEMORY_HOURS - 2, -2)
    before = values[:, earlier] + 1e4 * (1 - observed[:, earlier])  # no step starts from a missing hour
    after = values[:, -_STEP_MEMORY_HOURS:].minimum(sustained)
    margins = (after / (before + 1) - _STEP_RATIO).minimum(
        (after - before) / (_STEP_RISE * min_threshold) - 1
    )
    return (2 * margins.amax(1, keepdim=True)).clamp(0, 1)
