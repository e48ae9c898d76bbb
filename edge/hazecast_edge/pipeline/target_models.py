"""Chooses the model that forecasts each target."""

from functools import cache

from hazecast_edge.config.site import STARTER
from hazecast_edge.inference.model_file import Model, load_model


def select_model(model: Model, target: str) -> Model:
    """Return `model` if it forecasts `target`, or else the bundled starter, which forecasts every target."""
    return model if target in model.info.targets else _load_starter()


@cache
def _load_starter() -> Model:
    return load_model(STARTER)
