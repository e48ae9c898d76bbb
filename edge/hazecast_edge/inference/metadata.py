"""The model file format: its JSON metadata, whose field names are serialised, and its allowed operators."""

from typing import Annotated

from msgspec import Meta, Struct

from hazecast_edge.inference.starter_stages import NEIGHBOUR_HOURS

MODEL_FORMAT = 2  # the newest; files of format 1 are served too
METADATA_KEY = "hazecast"

_STANDARD_OPERATORS = """
    Abs Add Cast Clip Concat Constant Conv Cos CumSum Div Exp Expand Flatten Gather Gemm Identity IsNaN Log
    MatMul Max Min Mul Neg Pad ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Shape Sigmoid Sin Slice
    Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Transpose Unsqueeze Where
"""
_ML_OPERATORS = "Imputer LinearRegressor SVMRegressor Scaler TreeEnsembleRegressor"

# None of these loops, branches or reads a file.
ALLOWED_OPERATORS = frozenset(f"{_STANDARD_OPERATORS} {_ML_OPERATORS}".split())

_Factor = Annotated[float, Meta(ge=0, le=3)]


class LeadSkill(Struct, frozen=True):
    """Accuracy at one lead, measured on hours that were held out of the fit."""

    lead: int
    mae: float
    persistence_mae: float
    coverage: float


class DayShape(Struct, frozen=True):
    """Maps the averages of a day's hourly quantiles to the quantiles of its mean, in log space."""

    pull: _Factor = 0.3  # the fraction by which the median moves towards the mean
    low: _Factor = 0.75  # scales the spread below the median
    high: _Factor = 0.75  # scales the spread above the median


class CheckVector(Struct, frozen=True):
    """A test vector: a synthetic input with one wave per channel, and the trainer's output for it."""

    hours: Annotated[int, Meta(ge=1)]  # the length of the history; older hours are NaN
    own: list[tuple[float, float]]  # each channel's mean and amplitude; further channels are NaN
    others: list[tuple[float, float]]
    outlook: list[tuple[float, float]]
    expected: list[float] = []  # every output at `check_vectors.CHECKED_LEADS`
    target: str = "pm25"  # `own` and `others` follow its `ModelMetadata.list_channels`
    has_weather: bool = False  # whether the starter gets synthetic weather


class ModelMetadata(Struct, frozen=True, kw_only=True):
    """A model's inputs, training period, accuracy and test vectors."""

    format: int = MODEL_FORMAT
    starter_targets: Annotated[tuple[str, ...], Meta(max_length=16)] = ()  # in the one-hot input's order
    trained_targets: Annotated[tuple[str, ...], Meta(max_length=16)] = ("pm25",)  # those with a site stage
    channels: Annotated[tuple[str, ...], Meta(min_length=1, max_length=100)] = ("pm25",)  # of site stages
    outlook_channels: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    outlook_memory: Annotated[int, Meta(ge=0, le=1000)] = 0  # decay time of earlier outlooks, in hours
    window: Annotated[int, Meta(ge=97, le=8760)] = 672  # hours of history
    short_window: Annotated[int, Meta(ge=0)] | None = None  # hours read of all but the sensor's own target
    utc_offset: Annotated[int, Meta(ge=-86_400, le=86_400)] | None = None  # None: it ignores the calendar
    trained_from: int | None = None  # None for a model that was not trained at this site
    trained_until: int | None = None  # exclusive
    threshold: Annotated[float, Meta(gt=0)] | None = None
    skill: tuple[LeadSkill, ...] = ()
    days: Annotated[tuple[DayShape, ...], Meta(min_length=4, max_length=4)] = (DayShape(),) * 4
    vectors: Annotated[tuple[CheckVector, ...], Meta(max_length=16)] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        """Every quantity that the model forecasts."""
        return tuple(dict.fromkeys((*self.starter_targets, *self.trained_targets)))

    @property
    def uses_outlook(self) -> bool:
        return bool(self.starter_targets or self.outlook_channels)

    @property
    def site_hours(self) -> int:
        """The length of a site stage's `own` and `others`."""
        return self.window if self.format == 1 else self._short_hours

    @property
    def recent_hours(self) -> int:
        """The number of hours that any stage reads of other channels and of neighbours."""
        return max(self._short_hours, NEIGHBOUR_HOURS if self.starter_targets else 0)

    @property
    def _short_hours(self) -> int:
        return self.window if self.short_window is None else min(self.short_window, self.window)

    def list_channels(self, target: str) -> tuple[str, ...]:
        """Return the quantities that a forecast of `target` reads, with `target` first."""
        return tuple(dict.fromkeys((target, *(self.channels if target in self.trained_targets else ()))))
