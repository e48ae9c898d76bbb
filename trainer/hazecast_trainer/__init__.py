"""The workstation side of Hazecast. The names exported here are its Python API: see docs/python.md."""

import importlib
from typing import TYPE_CHECKING

# Importing the edge package first also disables ONNX Runtime's telemetry.
from hazecast_edge import __version__
from hazecast_edge.common.errors import UserError

if TYPE_CHECKING:
    from hazecast_trainer.api.functions import backtest, compare, forecast, load, read_history, train, verify
    from hazecast_trainer.api.results import Comparison, Model, Report

__all__ = [
    "Comparison",
    "Model",
    "Report",
    "UserError",
    "__version__",
    "backtest",
    "compare",
    "forecast",
    "load",
    "read_history",
    "train",
    "verify",
]


def __getattr__(name: str) -> object:
    """Import the API on first use, so that the command line starts without NumPy and Polars."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("hazecast_trainer.api.functions"), name)


def __dir__() -> list[str]:
    return __all__
