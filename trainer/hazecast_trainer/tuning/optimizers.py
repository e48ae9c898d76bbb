"""Population-based minimizers on the unit cube.

Each is a generator that starts from `points` [point, dimension], yields one generation at a time, and is
sent that generation's scores [point].
"""

from collections.abc import Callable, Generator

import numpy as np

from hazecast_edge.data.arrays import Floats

Generations = Generator[Floats, Floats]
Optimizer = Callable[[Floats, np.random.Generator], Generations]

# Clerc and Kennedy's constriction factor, expressed as inertia and acceleration coefficients.
_INERTIA, _ACCELERATION = 0.7298, 1.496


def run_particle_swarm(points: Floats, rng: np.random.Generator) -> Generations:
    """Accelerate each particle towards its personal best and the global best."""
    velocity = np.zeros_like(points)
    best_points, best_scores = points, np.full(len(points), np.inf)
    while True:
        scores = yield points
        best_points = np.where((scores < best_scores)[:, None], points, best_points)
        best_scores = np.minimum(scores, best_scores)
        leader = best_scores.argmin()
        global_best = best_points[leader]
        cognitive, social = _ACCELERATION * rng.random((2, *points.shape))
        velocity = _INERTIA * velocity + cognitive * (best_points - points) + social * (global_best - points)
        # The leader has no acceleration, so it samples within the median distance to the personal bests.
        radius = np.median(np.abs(best_points - global_best), axis=0)
        velocity[leader] = global_best - points[leader] + radius * rng.uniform(-1, 1, len(radius))
        unclipped = points + velocity
        points = np.clip(unclipped, 0, 1)
        velocity = np.where(unclipped == points, velocity, -0.5 * velocity)


def run_genetic_algorithm(points: Floats, rng: np.random.Generator) -> Generations:
    """Evolve by tournament selection, blend crossover, mutation and elitist replacement."""
    size, gene_count = points.shape
    parents, scores = _select_best(size, points, (yield points))
    while True:
        # `parents` is sorted by score, so the lower of two indices wins a tournament.
        first, second = parents[rng.integers(size, size=(2, 2, size)).min(axis=0)]
        children = first + rng.uniform(-0.5, 1.5, points.shape) * (second - first)
        is_mutated = (rng.random(points.shape) < 0.5 / gene_count) | (first == second)
        steps = rng.normal(size=points.shape) * 10 ** rng.uniform(-1.5, -0.5, points.shape)
        children = np.clip(children + is_mutated * steps, 0, 1)
        scores = np.append(scores, (yield children))
        parents, scores = _select_best(size, np.vstack([parents, children]), scores)


def run_ant_colony(points: Floats, rng: np.random.Generator) -> Generations:
    """Sample each ant around a point from an archive of the best: ant colony for continuous domains."""
    size = len(points)
    ant_count = size // 2
    archive, scores = _select_best(size, points, (yield points))
    while True:
        pheromone = np.exp(-0.5 * (np.arange(len(archive)) / (0.3 * size)) ** 2)
        means = archive[rng.choice(len(archive), ant_count, p=pheromone / pheromone.sum())]
        deviations = 0.6 * np.abs(means[:, None] - archive).sum(axis=1) / (len(archive) - 1)
        ants = np.clip(rng.normal(means, deviations), 0, 1)
        scores = np.append(scores, (yield ants))
        archive, scores = _select_best(2 * size, np.vstack([archive, ants]), scores)


def run_random_search(points: Floats, rng: np.random.Generator) -> Generations:
    """Sample each generation uniformly, ignoring the scores."""
    while True:
        yield points
        points = rng.random(points.shape)


def _select_best(count: int, points: Floats, scores: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(scores, kind="stable")[:count]
    return points[order], scores[order]
