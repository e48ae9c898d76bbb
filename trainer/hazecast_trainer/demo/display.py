"""Renders the demo's screen from the agent's stored state."""

from datetime import datetime

from rich.console import Console, Group
from rich.text import Text

from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import compute_mean_live_skill
from hazecast_edge.storage.state import State
from hazecast_trainer.demo.scenario import Scenario
from hazecast_trainer.reports.terminal_plot import render_forecast, render_overview

_FIXED_LINE_COUNT = 14  # the lines of a frame other than the plot and the sensor rows


def render_frame(
    state: State, scenario: Scenario, config: AnswersConfig, console: Console, footer: str
) -> Group | None:
    """Return a frame that fits `console`, or None before the first forecast."""
    batches = [batch for name in scenario.table.sensors if (batch := state.forecasts.get_newest(name))]
    if not batches:
        return None
    origin = max(batch.origin for batch in batches)
    # The plot stays on one sensor unless that falls silent.
    plotted_batch = next(batch for batch in batches if batch.origin > origin - 6 * HOUR)
    free_lines = (console.height if console.is_terminal else 40) - _FIXED_LINE_COUNT
    listed_batches = batches[: max(1, free_lines - 5)]
    plot_height = min(max(free_lines - len(listed_batches), 4), 11)
    timestamp = f"{datetime.fromtimestamp(origin + HOUR, scenario.zone):%a %d %b %H:%M}"
    return Group(
        Text(),
        Text.assemble((timestamp, "bold"), f"  {scenario.title}  ", (format_counts(state), "dim")),
        render_forecast(plotted_batch, 0, config, scenario.zone, console.width, plot_height),
        Text(),
        render_overview([(batch, 0) for batch in listed_batches], config, scenario.zone),
        Text(),
        Text(_format_skill(state)),
        Text(footer, "bold"),
    )


def format_counts(state: State) -> str:
    """Return the agent's numbers of accepted readings and issued forecasts."""
    totals = state.counters.get_totals()
    return f"{totals['readings_accepted']} readings in, {totals['forecasts_issued']} forecasts out"


def _format_skill(state: State) -> str:
    if not (skill := compute_mean_live_skill(row.adaptation_state for row in state.sensors.list_rows())):
        return "The agent scores each forecast when its hour arrives."
    return (
        f"Off by {skill['mae']:.1f} µg/m³ on average so far; "
        f'guessing "no change" is off by {skill["persistence_mae"]:.1f}.'
    )
