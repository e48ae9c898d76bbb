"""The conclusions that a verification's scores and confidence intervals support."""

from collections.abc import Mapping

from hazecast_trainer.evaluation.daily_scores import DailyScores
from hazecast_trainer.evaluation.head_to_head import PairedScores
from hazecast_trainer.evaluation.hourly_scores import HourlyScores
from hazecast_trainer.evaluation.skill import CONFIDENCE, MIN_DAYS, Skill
from hazecast_trainer.evaluation.verification import Verification
from hazecast_trainer.reports.blocks import Verdict, format_count, format_percent

MIN_EVENT_DAYS = 10  # distinct dates, because one episode affects every sensor of a site
_INCONCLUSIVE = "too few events to tell"
_MAX_SHOWN_SKILL = 99  # a larger magnitude means that the baseline's error is nearly zero


def derive_verdicts(result: Verification) -> list[Verdict]:
    """Return a verdict on each comparison, the hourly forecasts and tomorrow's exceedances, if scored."""
    verdicts = [_derive_comparison_verdict(comparison) for comparison in result.comparisons]
    if result.hourly:
        verdicts.append(_derive_hourly_verdict(result.hourly))
    if result.daily:
        verdicts.append(_derive_exceedance_verdict(result.daily, result.threshold))
    return verdicts


def _derive_comparison_verdict(comparison: PairedScores) -> Verdict:
    subject, days = f"{comparison.subject}, head to head", format_count(comparison.day_count, "shared day")
    if comparison.day_count < MIN_DAYS:
        return Verdict(
            f"{subject}: {_INCONCLUSIVE}.", f"There are {days}; a verdict needs {MIN_DAYS}.", "unclear"
        )
    metric = f"Over {days}, the mean error of {comparison.scores['mae'][0]:.1f}{comparison.unit}"
    return _compare_with_baselines(subject, metric, comparison.skill)


def _derive_hourly_verdict(scores: HourlyScores) -> Verdict:
    subject, day_count, overall = "Hourly forecasts", scores.by_day.height, scores.overall.row(0, named=True)
    if day_count < MIN_DAYS:
        return Verdict(
            f"{subject}: {_INCONCLUSIVE}.",
            f"They were made on {format_count(day_count, 'day')}, and a verdict needs {MIN_DAYS}. "
            f"So far their mean error is {overall['mae']:.1f} µg/m³, "
            f"persistence's {overall['persistence_mae']:.1f} "
            f"and climatology's {overall['climatology_mae']:.1f}.",
            "unclear",
        )
    metric = f"Over {day_count:,} days, the mean error of {overall['mae']:.1f} µg/m³"
    return _compare_with_baselines(subject, metric, scores.skill)


def _derive_exceedance_verdict(scores: DailyScores, threshold: float) -> Verdict:
    subject = f"Tomorrow's mean above {threshold:g} µg/m³"
    day_count = scores.pairs.filter(ahead=1)["day"].n_unique()
    frequency = f"It happened on {scores.event_day_count:,} of {format_count(day_count, 'day')}"
    if scores.pairs["sensor"].n_unique() > 1:
        frequency += ", at one sensor or more"
    has_both_outcomes = min(scores.event_day_count, scores.clean_day_count) >= MIN_EVENT_DAYS
    if not (has_both_outcomes and scores.skill["persistence"].has_interval):
        return Verdict(
            f"{subject}: {_INCONCLUSIVE}.",
            f"{frequency}. A verdict needs {MIN_DAYS} days, {MIN_EVENT_DAYS} with it and as many without.",
            "unclear",
        )
    score = scores.brier["forecast"]
    metric = f"Brier score of {score:.3f}" if scores.has_chances else f"share of wrong calls, {score:.0%},"
    return _compare_with_baselines(subject, f"{frequency}. The {metric}", scores.skill)


def _compare_with_baselines(subject: str, metric: str, skills: Mapping[str, Skill]) -> Verdict:
    better = [name for name, skill in skills.items() if skill.low > 0]
    worse = [name for name, skill in skills.items() if skill.high < 0]
    tied = [name for name, skill in skills.items() if skill.low <= 0 <= skill.high]
    groups = {"better than": better, "worse than": worse, "not clearly different from": tied}
    finding = ", but ".join(f"{phrase} {' and '.join(names)}" for phrase, names in groups.items() if names)
    detail = " and ".join(_describe_skill(name, skill) for name, skill in skills.items())
    return Verdict(
        f"{subject}: {finding}.",
        f"{metric} is {detail}.",
        "bad" if worse else "good" if len(better) == len(skills) else "unclear",
    )


def _describe_skill(baseline: str, skill: Skill) -> str:
    if skill.value < -_MAX_SHOWN_SKILL:
        return f"far above {baseline}'s"
    sign, direction = (1, "below") if skill.value >= 0 else (-1, "above")
    low, high = (
        format_percent(bound) if abs(bound) < _MAX_SHOWN_SKILL else "no limit"
        for bound in sorted((sign * skill.low, sign * skill.high))
    )
    interval = f"{CONFIDENCE:.0%} interval: {low} to {high}"
    return f"{format_percent(sign * skill.value)} {direction} {baseline}'s ({interval})"
