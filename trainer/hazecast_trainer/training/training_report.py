"""Summarizes a training run, for the terminal and as an HTML report."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from hazecast_edge.data.times import HOUR, create_fixed_zone, format_time
from hazecast_edge.inference.metadata import LeadSkill
from hazecast_trainer.reports.blocks import Cell, Section, Table, Tiles, Verdict, format_count, format_percent
from hazecast_trainer.training.model_builder import SKILL_LEADS, EvaluatedStage
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.stage_trainer import StageTrainer
from hazecast_trainer.tuning.search import SearchResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEADS_NOTE = f"as a mean over the leads {', '.join(map(str, SKILL_LEADS))} h"
_NOISE_FRACTION = 0.02  # a smaller difference in MAE changes with the seed and the year


class CandidateMetrics(NamedTuple):
    """The cost and the error of one candidate model."""

    size_bytes: int
    latency_microseconds: float  # per forecast
    mae: float
    is_selected: bool


class TargetMetrics(NamedTuple):
    """One target's out-of-fold figures. Errors are means over `SKILL_LEADS`, in µg/m³."""

    target: str
    mae: float
    base_mae: float  # without a correction
    persistence_mae: float
    coverage: float
    tuning_gain: float | None  # of the tuned settings and weights over the default ones, as a fraction


@dataclass(frozen=True)
class TrainingSummary:
    """What a training run did. Apart from `targets`, it describes the first target."""

    steps: list[tuple[str, str]]  # each step's name and result
    skill: tuple[LeadSkill, ...]
    selected_features: list[str]  # best first
    search: SearchResult | None
    candidates: list[CandidateMetrics]
    targets: list[TargetMetrics]
    warnings: list[str]

    @classmethod
    def from_run(
        cls,
        trainers: Sequence[StageTrainer],
        stages: Sequence[EvaluatedStage],
        uncorrected: Sequence[EvaluatedStage],
        candidates: list[CandidateMetrics],
        options: TrainingOptions,
    ) -> Self:
        """Describe each step of the run that produced `stages`."""
        dataset, site, features = trainers[0].dataset, trainers[0].dataset.site, []
        table, zone = site.table, create_fixed_zone(site.table.utc_offset)
        base_name = "the starter" if options.starter else "a fading last hour"
        period = " to ".join(format_time(hour, zone)[:10] for hour in (table.start, table.end - HOUR))
        hour_count = (~np.isnan(dataset.values)).sum()
        steps = {
            "Read": f"{hour_count:,} hours of {format_count(len(table.sensors), 'sensor')}, {period}",
            "Targets": ", ".join(site.targets),
            "Inputs": ", ".join(table.quantities),
        }
        if site.outlook_statistics:
            steps["Outlook"] = ", ".join(site.outlook_statistics)
        targets = [*map(_measure_target, trainers, stages, uncorrected, strict=True)]
        corrector = next((each for each in stages[0].stage.correctors[::-1] if each.members), None)
        search = trainers[0].searches[corrector.uses_outlook] if corrector else None
        if corrector and search:
            names = dataset.features.select_set(corrector.uses_outlook).context.names
            features = [names[column] for column in corrector.columns]
            trials, top = format_count(len(search.trials), "trial"), "; ".join(features[:3])
            resumed = f" ({search.resumed_count} resumed)" if search.resumed_count else ""
            imputed, weight = trainers[0].imputed_hour_count, search.best_settings["repaired"]
            gain, first = targets[0].tuning_gain or 0, targets[0]
            errors = f"{first.target} MAE {first.mae:.2f}, from {first.base_mae:.2f}, {_LEADS_NOTE}"
            steps |= {
                "Repaired": f"{imputed:,} targets by {options.imputer}, weighted {weight:.2f}",
                "Selected": f"{len(features)} of {len(names)} features by {options.selector}: {top}; ...",
                "Tuned": f"{trials} by {options.tuner}{resumed}, then the members' weights: "
                f"{gain:.1%} less error than the defaults",
                "Fitted": f"{options.model_name} on top of {base_name}: {errors}",
            }
        else:
            cause = (
                "fits within --max-size" if trainers[0].searches else "can be tested on under about nine days"
            )
            steps["Fitted"] = f"only the intervals and threshold of {base_name}, as no correction {cause}"
        warnings = [
            f"Training left out {name}, which has values in under 5% of the hours."
            for name in site.sparse_channels
        ]
        return cls([*steps.items()], stages[0].skill, features, search, candidates, targets, warnings)

    def to_blocks(self) -> list[Verdict | Table | str]:
        """Return the blocks to print in the terminal."""
        steps = (f"{name:<9} {text}" for name, text in self.steps)
        return [*steps, *self._build_skill_tables(), "", self._build_verdict()]

    def write_report(self, path: Path, model_name: str) -> None:
        """Write the HTML report to `path`."""
        from hazecast_trainer.reports.charts import render_chart  # matplotlib is slow to import
        from hazecast_trainer.reports.html_page import write_page

        draw_by_size = partial(self._draw_tradeoff, "file, KB", lambda metrics: metrics.size_bytes / 1000)
        draw_by_latency = partial(
            self._draw_tradeoff, "µs a forecast", lambda metrics: metrics.latency_microseconds
        )
        tradeoffs = [
            render_chart("Error against size", draw_by_size),
            render_chart("Error against latency", draw_by_latency),
        ]
        steps = Table("Steps", ["Step", "Result"], self.steps, label_column_count=2)
        sections = [
            Section("Skill", [render_chart("Error by lead", self._draw_skill), *self._build_skill_tables()]),
            Section("Size and speed", [*tradeoffs, self._build_candidate_table()]),
            Section("What was done", [steps, *self._build_search_tables()]),
        ]
        write_page(
            path, "Training report", model_name, [self._build_verdict(), self._build_tiles(), *sections]
        )

    def _build_verdict(self) -> Verdict:
        errors = [(lead.mae, lead.persistence_mae) for lead in self.skill]
        model_mae, persistence_mae = np.sum(errors or [(0, 0)], axis=0)
        detail = "On stretches of the history held out in turn. A backtest shows how it does on later hours."
        if model_mae < persistence_mae:
            return Verdict(f"{1 - model_mae / persistence_mae:.0%} less error than persistence", detail)
        return Verdict("No better than persistence on this history", detail, "unclear")

    def _build_tiles(self) -> Tiles:
        selected = next(metrics for metrics in self.candidates if metrics.is_selected)
        coverage = float(np.mean([lead.coverage for lead in self.skill]))
        return Tiles(
            [
                (f"{selected.mae:.2f}", f"µg/m³ MAE of {self.targets[0].target}, {_LEADS_NOTE}"),
                (format_percent(coverage), "between p10 and p90"),
                (f"{selected.size_bytes / 1000:.0f} KB", "file"),
                (f"{selected.latency_microseconds:.0f} µs", "a correction, on this computer"),
            ]
        )

    def _build_skill_tables(self) -> list[Table]:
        rows: list[list[Cell]] = []
        for lead in self.skill:
            gain = 1 - lead.mae / lead.persistence_mae if lead.persistence_mae else None
            percentages = format_percent(gain, signed=True), format_percent(lead.coverage)
            rows.append([f"{lead.lead} h", lead.mae, lead.persistence_mae, *percentages])
        headers = ["Lead", "Model", "Persistence", "Skill", "In p10-p90"]
        tables = [Table(f"Mean absolute error of {self.targets[0].target}, µg/m³", headers, rows)]
        if len(self.targets) > 1:
            headers = ["Target", "Model", "Uncorrected", "Persistence", "In p10-p90", "Gain by tuning"]
            rows = [
                [name, mae, base, persistence, format_percent(coverage), gain and f"{gain:.1%}"]
                for name, mae, base, persistence, coverage, gain in self.targets
            ]
            tables.append(Table("Every target", headers, rows, f"MAE in µg/m³, {_LEADS_NOTE}."))
        return tables

    def _build_candidate_table(self) -> Table:
        return Table(
            "Candidates",
            ["", "KB", "µs a forecast", "MAE"],
            [
                ("kept" if is_selected else "", round(size_bytes / 1000), round(latency), mae)
                for size_bytes, latency, mae, is_selected in self.candidates
            ],
            "Each has fewer features and smaller members than the one above. The last has no correction. "
            + self._explain_selection(),
        )

    def _explain_selection(self) -> str:
        kept = next(metrics for metrics in self.candidates if metrics.is_selected)
        best = min(
            (metrics for metrics in self.candidates if metrics.size_bytes <= kept.size_bytes),
            key=lambda metrics: metrics.mae,
        )
        reason = "The largest that fits --max-size is kept, because the search tuned it at full size."
        if best is kept:
            return reason
        gain, size = 1 - best.mae / kept.mae, f"{math.ceil(best.size_bytes / 1000)}KB"
        noise = ", which is within the noise of this sample" if gain < _NOISE_FRACTION else ""
        return f"{reason} A smaller one has {gain:.1%} less error here{noise}; --max-size {size} selects it."

    def _build_search_tables(self) -> list[Table]:
        if not self.search:
            return []
        trials = sorted(self.search.trials, key=lambda trial: trial.score)
        rows = [[f"{value:.4g}" for value in (trial.score, *trial.settings.values())] for trial in trials]
        note = "The loss is the first member's MAE, as a fraction of the uncorrected model's."
        ranks = [*enumerate(self.selected_features, 1)]
        return [
            Table("Trials", ["loss", *trials[0].settings], rows, note, label_column_count=0),
            Table("Selected features", ["Rank", "Feature"], ranks, label_column_count=2),
        ]

    def _draw_skill(self, axes: Axes) -> None:
        leads = [lead.lead for lead in self.skill]
        axes.plot(leads, [lead.mae for lead in self.skill], label="model")
        axes.plot(leads, [lead.persistence_mae for lead in self.skill], label="persistence")
        axes.set(xlabel="lead, hours", ylabel="MAE, µg/m³", ylim=0, xticks=range(0, 97, 24))

    def _draw_tradeoff(
        self, cost_label: str, get_cost: Callable[[CandidateMetrics], float], axes: Axes
    ) -> None:
        for is_selected, label in ((True, "kept"), (False, "others")):
            group = [metrics for metrics in self.candidates if metrics.is_selected == is_selected]
            axes.plot([*map(get_cost, group)], [metrics.mae for metrics in group], "o", label=label)
        axes.set(xlabel=cost_label, ylabel="MAE, µg/m³")


def _measure_target(
    trainer: StageTrainer, stage: EvaluatedStage, uncorrected: EvaluatedStage
) -> TargetMetrics:
    means = np.mean([(lead.persistence_mae, lead.coverage) for lead in stage.skill], axis=0).tolist()
    gain = None
    for corrector in stage.stage.correctors:  # the last one is reported
        if corrector.weight_search:
            searches = trainer.searches[corrector.uses_outlook], corrector.weight_search
            gain = 1 - math.prod(search.best_score / search.default_score for search in searches)
    return TargetMetrics(trainer.dataset.target, stage.mae, uncorrected.mae, means[0], means[1], gain)
