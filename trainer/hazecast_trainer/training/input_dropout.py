"""Masks training inputs at random, so that a model degrades gradually when a device lacks them."""

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.inference.inputs import ModelInputs


def drop_inputs(inputs: ModelInputs, target_channel: int, rng: np.random.Generator) -> None:
    """Set random hours, channels and neighbours to NaN, in place. The origin keeps its `target_channel`."""
    row_count = len(inputs.own)
    is_observed = ~np.isnan(inputs.history)
    _drop_history(inputs.history, rng)
    inputs.own[(is_observed & np.isnan(inputs.history))[:, -inputs.own.shape[1] :]] = np.nan
    inputs.others[rng.random(row_count) < 0.1] = np.nan
    for values in (inputs.own, inputs.others):
        is_dropped = (rng.random((row_count, values.shape[2])) < 0.02) | (rng.random((row_count, 1)) < 0.04)
        is_dropped[:, target_channel] = False
        rows, channels = np.nonzero(is_dropped)
        values[rows, :, channels] = np.nan
    # A separate stream, so that the other masks do not depend on whether the site has outlooks.
    rows, channels = np.nonzero(rng.spawn(1)[0].random((row_count, inputs.outlook.shape[2])) < 0.02)
    inputs.outlook[rows, :, channels] = np.nan


def _drop_history(history: Floats, rng: np.random.Generator) -> None:
    """Make random rows of `history` [row, hour] lose their older hours, scattered hours or one block."""
    row_count, window = history.shape
    for row in np.flatnonzero(rng.random(row_count) < 0.06):
        history[row, : -int(window ** rng.random() ** 0.6)] = np.nan
    for row in np.flatnonzero(rng.random(row_count) < 0.12):
        history[row, :-1][rng.random(window - 1) < 0.5 * rng.random()] = np.nan
    for row in np.flatnonzero(rng.random(row_count) < 0.06):
        age, length = (window ** rng.random(2) / 2 + 1).astype(int)
        history[row, -age - length : -age] = np.nan
