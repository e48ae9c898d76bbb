"""The options of a training run."""

from dataclasses import dataclass
from typing import Any

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import STARTER
from hazecast_edge.data.forecasts import TARGETS
from hazecast_trainer.registry import BLEND, IMPUTER_NAMES, MODEL_NAMES, SELECTOR_NAMES, TUNER_NAMES

_FULL_EFFORT_SECONDS = 30  # with at least this budget for a corrector, no fit is shortened
_BLEND_TRIALS, _ESTIMATOR_TRIALS, _MAX_TRIALS_IN_BUDGET = 20, 6, 200


@dataclass(frozen=True)
class TrainingOptions:
    """The field names are the keyword arguments of the Python API's `train`."""

    until: int | None = None  # Unix seconds; only hours that end by then are used
    targets: tuple[str, ...] = ()  # default: every pollutant with enough history
    budget: float | None = None  # the approximate duration, in seconds
    trials: int | None = None  # the number of settings to evaluate
    seed: int = 0
    starter: str | None = STARTER  # the pretrained model to correct, if any
    imputer: str = IMPUTER_NAMES[0]
    selector: str = SELECTOR_NAMES[0]
    model: Any = BLEND  # one of `MODEL_NAMES`, or a scikit-learn regressor
    tuner: str = TUNER_NAMES[0]
    max_size: int = 1_000_000  # bytes
    all_sizes: bool = False  # also fit and time the models that are smaller than the selected one
    jobs: int | None = None  # threads; default: one per core
    scheduler: str | None = None  # the address of a Dask cluster that runs the trials

    def __post_init__(self) -> None:
        choices = [
            *(("target", target, tuple(TARGETS)) for target in self.targets),
            ("imputer", self.imputer, IMPUTER_NAMES),
            ("selector", self.selector, SELECTOR_NAMES),
            ("tuner", self.tuner, TUNER_NAMES),
        ]
        if not (hasattr(self.model, "fit") and hasattr(self.model, "predict")):
            choices.append(("model", self.model, MODEL_NAMES))
        for name, value, allowed in choices:
            if value not in allowed:
                raise UserError(f"--{name} is {value!r}, but must be one of {', '.join(allowed)}.")
        for name, minimum in (("budget", 0), ("trials", 1), ("seed", 0), ("max_size", 1), ("jobs", 1)):
            kinds, noun = ((int, float), "number") if name == "budget" else ((int,), "whole number")
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kinds) and value >= minimum):
                option = name.replace("_", "-")
                raise UserError(f"--{option} is {value!r}, but must be a {noun}, at least {minimum}.")

    def compute_effort(self, corrector_count: int) -> float:
        """Return the fraction of the samples to use. It ignores elapsed time, so results are reproducible."""
        if self.budget is None:
            return 1
        return min(max(self.budget / corrector_count / _FULL_EFFORT_SECONDS, 0.1), 1)

    @property
    def max_trials(self) -> int:
        if self.trials or self.budget is not None:
            return self.trials or _MAX_TRIALS_IN_BUDGET
        return _BLEND_TRIALS if self.model == BLEND else _ESTIMATOR_TRIALS

    @property
    def model_name(self) -> str:
        return self.model if isinstance(self.model, str) else type(self.model).__name__
