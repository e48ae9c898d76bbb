from datetime import UTC

import pytest
from rich.console import Console

from hazecast_edge.config.services import AnswersConfig
from hazecast_trainer.reports.terminal_plot import render_forecast, render_overview
from tests.support.forecasts import make_forecast_batch


def render_lines(renderable, width=80):
    return [
        "".join(segment.text for segment in line).rstrip()
        for line in Console(width=width).render_lines(renderable)
    ]


@pytest.mark.parametrize(("level", "label"), [(8.5, "9"), (42, "45"), (880, "900")])
def test_median_is_plotted_at_its_axis_value(level, label):
    batch = make_forecast_batch({"roof": level}, observed=level / 2)
    batch.curve[:] = level
    (line,) = [
        line for line in render_lines(render_forecast(batch, 0, AnswersConfig(), UTC, 80))[:-1] if "●" in line
    ]
    assert line.split()[0] == label
    assert len(line) == 80


def test_names_are_not_markup_and_zero_is_plotted():
    batch = make_forecast_batch({"[bold]:smile:": 0, "yard": 60}, observed=0)
    plot = render_lines(render_forecast(batch, 0, AnswersConfig(), UTC, 40), 40)
    assert plot[0].startswith("[bold]:smile:")
    table = render_lines(render_overview([(batch, 0), (batch, 1)], AnswersConfig(), UTC))
    assert "Sun 15" in table[0]
    assert table[2].startswith("[bold]:smile:")
    assert table[3].endswith("Unhealthy")
