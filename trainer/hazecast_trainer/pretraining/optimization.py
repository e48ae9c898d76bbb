"""The pretraining loss and one optimisation step: Muon for weight matrices, and Adam for the rest."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hazecast_edge.data.forecasts import LEADS

_WARMUP_SHARE, _DECAY_SHARE = 0.02, 0.7
_MUON_MOMENTUM = 0.95


@dataclass(frozen=True)
class OptimizerSettings:
    learning_rate: float = 4e-3
    weight_decay: float = 0.1
    averaging_rate: float = 0.004  # of the exponential moving average of the weights


def compute_loss(forecast: Tensor, expected: Tensor, scale: Tensor) -> Tensor:
    """Return the quantiles' pinball loss plus the mean's Huber loss, in units of each origin's `scale`."""
    leads = torch.arange(1, LEADS + 1, device=forecast.device)
    weights = expected.isfinite() * leads.clamp(max=24) ** -0.8
    errors = (expected.nan_to_num()[..., None] - forecast) / scale[..., None, None]
    mean, low, median, high = errors.unbind(-1)
    pinball = 0.8 * median.abs() + 0.6 * (low.maximum(-9 * low) + high.mul(9).maximum(-high)) / 10
    huber = functional.huber_loss(mean, torch.zeros_like(mean), reduction="none", delta=4)
    return ((pinball + 0.12 * huber) * weights).sum() / weights.sum().clamp(min=1)


def compute_rate_factor(progress: float) -> float:
    """Return the learning rate's factor at `progress` in [0, 1): a warm-up, a plateau and a linear decay."""
    return min(0.01 + progress / _WARMUP_SHARE, 1, (1 - progress) / _DECAY_SHARE)


class NetworkOptimizer(nn.Module):
    """Holds the network, its weight average and all optimiser state, so `state_dict` is a checkpoint."""

    def __init__(self, network: nn.Module, settings: OptimizerSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.average = deepcopy(network).requires_grad_(False).eval()
        size = sum(parameter.numel() for parameter in network.parameters())
        for name in ("momentum", "second_moment"):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("step_count", torch.zeros(()))
        self._matrix_groups = defaultdict(list)
        decayed = []
        for index, (name, parameter) in enumerate(network.named_parameters()):
            is_matrix = name.endswith("weight") and min(parameter.shape[:2]) >= 24
            decayed.append(torch.full((parameter.numel(),), float(is_matrix)))
            if is_matrix:
                self._matrix_groups[parameter.flatten(1).shape].append(index)
        self.register_buffer("decayed", torch.cat(decayed), persistent=False)

    def run_step(self, batch: dict[str, Tensor], rate_factor: Tensor | float) -> Tensor:
        """Update the weights from `batch`, and return its loss."""
        parameters = list(self.network.parameters())
        loss = compute_loss(self.network(batch), batch["expected"], batch["scale"])
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
        with torch.no_grad():
            gradient = gradient.nan_to_num(0, 0, 0)
            update = self._compute_update(gradient * (0.5 / gradient.norm().clamp(min=0.5)), parameters)
            update += self.settings.weight_decay * self.decayed * nn.utils.parameters_to_vector(parameters)
            steps = (self.settings.learning_rate * rate_factor * update).split(
                [part.numel() for part in parameters]
            )
            torch._foreach_sub_(
                parameters, [step.view_as(part) for step, part in zip(steps, parameters, strict=True)]
            )
            torch._foreach_lerp_(list(self.average.parameters()), parameters, self.settings.averaging_rate)
        return loss.detach()

    def _compute_update(self, gradient: Tensor, parameters: list[nn.Parameter]) -> Tensor:
        self.step_count += 1
        self.momentum.lerp_(gradient, 1 - _MUON_MOMENTUM)
        self.second_moment.lerp_(gradient.square(), 0.01)
        direction, sizes = gradient.lerp(self.momentum, _MUON_MOMENTUM), [part.numel() for part in parameters]
        deviation = (self.second_moment / (1 - 0.99**self.step_count)).sqrt()
        updates, directions = list((direction / (deviation + 1e-8)).split(sizes)), direction.split(sizes)
        for shape, indices in self._matrix_groups.items():
            matrices = torch.stack([directions[index].view(shape) for index in indices])
            # The factor gives the update the root mean square that Adam's would have.
            for index, matrix in zip(
                indices, _orthogonalize_matrices(matrices) * 0.2 * max(shape) ** 0.5, strict=True
            ):
                updates[index] = matrix.flatten()
        return torch.cat(updates)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` [count, row, column] towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
