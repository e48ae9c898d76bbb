"""Trains as `hazecast train` does on the first 80% of a history, and tests the exported file on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import create_fixed_zone, format_time
from hazecast_edge.inference.inputs import ModelInputs
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.inference.model_file import Model
from hazecast_trainer.comparison.result import (
    Row,
    compute_errors,
    compute_ratio,
    get_number,
    measure_cpu_time,
)
from hazecast_trainer.models.preprocessing import subsample_indices
from hazecast_trainer.reports.blocks import Chart, Verdict, format_percent
from hazecast_trainer.reports.charts import BLUE, ORANGE, render_chart
from hazecast_trainer.training.cross_validation import CrossValidation
from hazecast_trainer.training.dataset import TrainingDataset
from hazecast_trainer.training.model_builder import SKILL_LEADS, build_model_file
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.samples import gather_at_offsets
from hazecast_trainer.training.site_history import SiteHistory, create_site_history
from hazecast_trainer.training.stage_trainer import StageTrainer
from hazecast_trainer.tuning.space import Settings, get_default_settings

MAX_TEST_ORIGINS = 1500
_TARGET = "pm25"
COST_HEADERS = {"kilobytes": "KB", "microseconds": "µs a forecast", "seconds": "CPU s"}
_MIN_HOURS = 21 * 24  # with fewer, the embargoes leave the folds empty
_MIN_RELATIVE_DIFFERENCE = 0.02  # in MAE; a smaller difference changes with the seed and the year


@dataclass(frozen=True)
class ComparisonInputs:
    """The data and the options of a comparison of forecasting methods."""

    raw: HourlyTable
    config: Config
    outlooks: Sequence[Outlook]
    options: TrainingOptions

    def create_site_history(self, until: int | None) -> SiteHistory:
        """Return the hours that end by `until`, with PM2.5 as the target."""
        options = replace(self.options, until=until, targets=(_TARGET,))
        return create_site_history(self.raw, self.config, options, self.outlooks)

    def create_trainer(self, until: int | None, budget_seconds: float) -> StageTrainer:
        """Return a trainer of one corrector: that for outlooks if there are any."""
        options = replace(self.options, budget=budget_seconds)
        return StageTrainer(self.create_site_history(until), _TARGET, options, (bool(self.outlooks),))


class Holdout:
    """One split by time into training and test hours. `budget_seconds` acts as `train --budget` does."""

    def __init__(self, inputs: ComparisonInputs, budget_seconds: float) -> None:
        self.full_dataset = full = TrainingDataset(inputs.create_site_history(inputs.options.until), _TARGET)
        all_hours = full.site.table.hours
        if len(valid_hours := all_hours[full.has_reading]) < _MIN_HOURS:
            raise UserError(
                f"This comparison needs valid PM2.5 readings in {_MIN_HOURS} hours (three weeks), and found "
                f"{len(valid_hours)}. Give a longer history."
            )
        self.seed, self._test_start = inputs.options.seed, int(valid_hours[len(valid_hours) * 4 // 5])
        self._trainer = inputs.create_trainer(self._test_start, budget_seconds)
        if not (self._trainer.validations and self._trainer.validations[0].folds):
            raise UserError("The outlooks cover too few of the hours. Give more, or omit --outlook.")
        self.training_dataset, self.validation = self._trainer.dataset, self._trainer.validations[0]
        self.features = self.training_dataset.features.select_set(self.validation.uses_outlook)
        self._base_name = "starter" if inputs.options.starter else "plain guess"

        hours, sensors = np.nonzero(~np.isnan(full.values.T) & (all_hours >= self._test_start)[:, None])
        drawn = subsample_indices(MAX_TEST_ORIGINS, len(hours), self.seed)
        self.test_origins = sensors[drawn], hours[drawn]  # indices into `full_dataset`
        origins = full.replay_origins(*self.test_origins, self.validation.uses_outlook)
        self.test_inputs = _align_channels(
            full.build_inputs(origins), full.site.metadata, self.training_dataset.site.metadata
        )
        self._observed = gather_at_offsets(full.values, *self.test_origins, np.array(SKILL_LEADS))

    def evaluate_method(
        self, method: str, validation: CrossValidation, overrides: Settings | None = None
    ) -> Row:
        """Fit, export and test a model, and return its errors and costs. `overrides` replace its defaults."""
        settings = get_default_settings(validation.search_space) | (overrides or {})
        return self._evaluate_settings(method, validation, {validation.uses_outlook: settings})

    def evaluate_baselines(self) -> list[Row]:
        """Return the rows of the uncorrected base and of persistence."""
        last_hour = np.broadcast_to(
            self.full_dataset.values[self.test_origins][:, None], self._observed.shape
        )
        errors = self._compute_mean_errors(last_hour, last_hour)
        base = self._evaluate_settings(self._base_name, self.validation, {})
        return [base, {"method": "persistence", **errors, "seconds": 0.0}]

    def build_verdict(self, rows: list[Row], baselines: list[Row], option: str) -> Verdict:
        """Name the best of `rows`, if the difference is clear, and the `train` `option` that selects it."""
        best, *_, worst = sorted(rows, key=lambda row: get_number(row, "mae"))
        base_mae, persistence_mae = (get_number(row, "mae") for row in baselines)
        detail = (
            f"MAE is {best['mae']:.2f} µg/m³ for {best['method']}, "
            f"against {worst['mae']:.2f} for {worst['method']}, "
            f"{base_mae:.2f} for the {self._base_name} alone and {persistence_mae:.2f} for persistence."
        )
        if get_number(best, "mae") > (1 - _MIN_RELATIVE_DIFFERENCE) * get_number(worst, "mae"):
            headline = f"All lie within {format_percent(_MIN_RELATIVE_DIFFERENCE)} of each other"
            return Verdict(headline, detail, "unclear")
        return Verdict(f"{best['method']} errs least", f"{detail} `train {option} {best['method']}` uses it.")

    def plot_gains(self, rows: list[Row], baselines: list[Row]) -> Chart:
        """Return a bar chart of each method's reduction in MAE from the uncorrected base."""
        base_mae = get_number(baselines[0], "mae")
        gains = {
            str(row["method"]): 100 * (1 - compute_ratio(get_number(row, "mae"), base_mae)) for row in rows
        }

        def draw_bars(axes: Axes) -> None:
            names = sorted(gains, key=gains.__getitem__)
            colours = [BLUE if gains[name] > 0 else ORANGE for name in names]
            axes.barh(names, [gains[name] for name in names], color=colours)
            axes.set(xlabel="Fall in MAE (%)")
            axes.grid(axis="y", visible=False)

        return render_chart(f"Gain over the {self._base_name}", draw_bars)

    def describe_split(self) -> str:
        """Return the report's note on the sample and the metrics."""
        start = format_time(self._test_start, create_fixed_zone(self.training_dataset.site.table.utc_offset))
        origin_count = int((~np.isnan(self.training_dataset.values)).sum())
        return (
            f"Subsampled: {len(self.validation.samples):,} of the {origin_count:,} origins before {start} "
            f"train, and {len(self._observed):,} later ones test. Each model corrects the {self._base_name}, "
            "and is scored from its ONNX file. Errors are in µg/m³, as means over the leads "
            f"{', '.join(map(str, SKILL_LEADS))} h. MAE scores the median; RMSE and R² score the mean."
        )

    def _evaluate_settings(
        self, method: str, validation: CrossValidation, settings: dict[bool, Settings]
    ) -> Row:
        stage, fit_seconds = measure_cpu_time(lambda: self._trainer.fit_settings([validation], settings))
        model = Model(build_model_file([stage]))
        curves, inference_seconds = measure_cpu_time(lambda: model.run(self.test_inputs))
        mean, _, median, _ = np.moveaxis(curves[:, np.array(SKILL_LEADS) - 1], -1, 0)
        return {
            "method": method,
            **self._compute_mean_errors(mean, median),
            "seconds": fit_seconds,
            "kilobytes": round(len(model.data) / 1000),
            "microseconds": round(1e6 * inference_seconds / len(curves)),
        }

    def _compute_mean_errors(self, mean: Floats, median: Floats) -> dict[str, float]:
        """Return the errors of the forecasts [origin, SKILL_LEADS], averaged over the leads."""
        by_lead = [
            compute_errors(self._observed[rows, lead], mean[rows, lead], median[rows, lead])
            for lead, rows in enumerate(~np.isnan(self._observed).T)
            if rows.any()
        ]
        return {name: float(np.mean([errors[name] for errors in by_lead])) for name in by_lead[0]}


def _align_channels(inputs: ModelInputs, source: ModelMetadata, target: ModelMetadata) -> ModelInputs:
    """Reorder `inputs` for the `target` model. The test hours can have channels that training did not."""

    def select_channels(values: Floats, available: Sequence[str], required: Sequence[str]) -> Floats:
        padded = np.pad(values, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        indices = [available.index(name) if name in available else -1 for name in required]
        return padded.take(np.array(indices, int), axis=2)

    return inputs._replace(
        own=select_channels(inputs.own, source.channels, target.channels),
        others=select_channels(inputs.others, source.channels, target.channels),
        outlook=select_channels(inputs.outlook, source.outlook_channels, target.outlook_channels),
    )
