"""Compares every choice of `train --tuner`, with equal trial counts, several seeds and rolling folds."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from hazecast_trainer.comparison.holdout import ComparisonInputs, Holdout
from hazecast_trainer.comparison.result import (
    ERROR_HEADERS,
    ComparisonResult,
    ProgressCallback,
    Row,
    build_table,
    get_number,
)
from hazecast_trainer.registry import TUNER_NAMES
from hazecast_trainer.reports.blocks import Chart, Section, Verdict
from hazecast_trainer.reports.charts import render_chart
from hazecast_trainer.training.cross_validation import CrossValidation, rank_context_features
from hazecast_trainer.tuning.journal import open_journal
from hazecast_trainer.tuning.search import SearchResult, run_search

BUDGET_SECONDS = 6
_HEADERS = ERROR_HEADERS | {"mae_spread": "MAE's SD", "fold_gain": "Gain on folds, %", "seconds": "CPU s"}


def compare_tuners(
    inputs: ComparisonInputs, trial_count: int, seed_count: int, progress: ProgressCallback
) -> ComparisonResult:
    """Run `seed_count` searches of `trial_count` trials per tuner, and test the best settings of each."""
    progress(description="Building features", total=len(TUNER_NAMES) * seed_count * trial_count)
    holdout = Holdout(inputs, BUDGET_SECONDS)
    validation, rolling = holdout.validation, _to_rolling_folds(holdout.validation)
    searches: dict[str, list[SearchResult]] = {}
    rows: list[Row] = []
    # The searches share one journal, so settings that two of them try are fitted once.
    with open_journal(rolling, "compare") as journal_path:
        for tuner in TUNER_NAMES:
            progress(description=f"Tuning by {tuner}")
            searches[tuner] = [
                run_search(
                    rolling.score_settings,
                    validation.search_space,
                    tuner,
                    max_trials=trial_count,
                    seed=seed,
                    journal_path=journal_path,
                    on_trial=lambda _: progress(advance=1),
                )
                for seed in range(holdout.seed, holdout.seed + seed_count)
            ]
            tests = [
                holdout.evaluate_method(tuner, validation, search.best_settings) for search in searches[tuner]
            ]
            rows.append(_summarize_tuner(tuner, searches[tuner], tests))
    defaults = holdout.evaluate_method("defaults", validation)
    verdict = _build_verdict(rows, defaults, seed_count)
    rows.append({name: defaults[name] for name in (*ERROR_HEADERS, "seconds")})
    caption = f"Means over {seed_count} seeds. Errors are on the test hours. The gain is over the defaults."
    section = Section("Tuners", [build_table("Tuners", rows, _HEADERS, caption), _plot_convergence(searches)])
    notes = [
        holdout.describe_split(),
        f"Each search tries {trial_count} settings of the {inputs.options.model_name} model, "
        "the defaults first. "
        "A trial is scored by its MAE on rolling folds: each is predicted from earlier hours alone.",
    ]
    return ComparisonResult(verdict, rows, [section], notes)


def _to_rolling_folds(validation: CrossValidation) -> CrossValidation:
    """Remove from each fold the training rows that follow its validation period."""
    folds = []
    for fold in validation.folds:
        rows = fold.training_rows[validation.hours[fold.training_rows] < fold.validation_hours.start]
        if (samples := validation.samples.select_rows(rows)).weight.any():
            ranking = rank_context_features(samples, "lasso", validation.seed)
            folds.append(replace(fold, training_rows=rows, ranking=ranking))
    return replace(validation, folds=folds)


def _summarize_tuner(tuner: str, searches: list[SearchResult], tests: list[Row]) -> Row:
    errors = {name: [get_number(test, name) for test in tests] for name in ("mae", "rmse", "r2")}
    return {
        "method": tuner,
        **{name: float(np.mean(values)) for name, values in errors.items()},
        "seconds": float(np.mean([search.cpu_seconds for search in searches])),
        "mae_spread": float(np.std(errors["mae"], ddof=1)) if len(tests) > 1 else None,
        "fold_gain": float(np.mean([_compute_gains(search)[-1] for search in searches])),
    }


def _compute_gains(search: SearchResult) -> list[float]:
    """Return the reduction in loss after each trial, in percent of the defaults' loss."""
    best_scores = np.minimum.accumulate([trial.score for trial in search.trials])
    return list(100 * (1 - best_scores / search.default_score))


def _build_verdict(rows: list[Row], defaults: Row, seed_count: int) -> Verdict:
    best, *_, worst = sorted(rows, key=lambda row: get_number(row, "mae"))
    standard_error = np.hypot(get_number(best, "mae_spread"), get_number(worst, "mae_spread")) / np.sqrt(
        seed_count
    )
    # Three standard errors, because this tests the largest of six pairwise differences.
    is_significant = get_number(worst, "mae") - get_number(best, "mae") > 3 * standard_error
    return Verdict(
        f"{best['method']} tunes best" if is_significant else "No tuner is clearly ahead of another",
        f"Test MAE runs from {best['mae']:.2f} ({best['method']}) to {worst['mae']:.2f} ({worst['method']}). "
        f"The defaults give {defaults['mae']:.2f}.",
        "good" if is_significant else "unclear",
    )


def _plot_convergence(searches: dict[str, list[SearchResult]]) -> Chart:
    def draw_steps(axes: Axes) -> None:
        for tuner, runs in searches.items():
            gains = np.mean(list(zip(*map(_compute_gains, runs), strict=False)), axis=1)
            axes.step(np.arange(len(gains)) + 1, gains, where="post", label=tuner)
        axes.set(xlabel="Trials", ylabel="Gain on the folds (%)")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]

    return render_chart("The best so far", draw_steps, "The mean over the seeds.")
