"""The resumable pretraining loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from hazecast_trainer.pretraining.corpus import Station
from hazecast_trainer.pretraining.layers import Architecture
from hazecast_trainer.pretraining.network import StarterNetwork
from hazecast_trainer.pretraining.optimization import NetworkOptimizer, OptimizerSettings, compute_rate_factor
from hazecast_trainer.pretraining.sampling import BatchSampler, SamplingSettings

_CHECKPOINT_INTERVAL = 100  # steps


@dataclass(frozen=True)
class Recipe:
    step_count: int = 7500
    seed: int = 0
    architecture: Architecture = field(default_factory=Architecture)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)


def train_network(
    stations: list[Station], recipe: Recipe, checkpoint: Path, report_progress: Callable[[int, float], None]
) -> StarterNetwork:
    """Train on `stations`, resuming from `checkpoint` if it exists, and return the averaged network.

    Each step's batch and dropout are seeded by its number, so an interrupted run ends as a whole one does.
    `report_progress` receives the step count and the mean loss at each checkpoint.
    """
    torch.set_flush_denormal(True)
    torch.manual_seed(recipe.seed)
    optimizer = NetworkOptimizer(StarterNetwork(recipe.architecture), recipe.optimizer)
    if checkpoint.exists():
        optimizer.load_state_dict(torch.load(checkpoint))
    sampler, losses = BatchSampler(stations, recipe.sampling), []
    for step in range(int(optimizer.step_count), recipe.step_count):
        torch.manual_seed(recipe.seed << 32 | step)
        batch = {
            name: torch.from_numpy(array) for name, array in sampler.draw_batch((recipe.seed, step)).items()
        }
        losses.append(float(optimizer.run_step(batch, compute_rate_factor(step / recipe.step_count))))
        if (step + 1) % _CHECKPOINT_INTERVAL == 0 or step + 1 == recipe.step_count:
            torch.save(optimizer.state_dict(), temporary := checkpoint.with_suffix(".partial"))
            temporary.replace(checkpoint)
            report_progress(step + 1, sum(losses) / len(losses))
            losses.clear()
    return optimizer.average
