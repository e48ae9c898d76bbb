"""Contracts between the reader's stages."""

from zoneinfo import ZoneInfo

import polars as pl
import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_trainer.readers import Hints, read_table
from hazecast_trainer.readers.layout.column_options import ColumnOptions
from hazecast_trainer.readers.scan import scan_sheet
from hazecast_trainer.readers.sources.data_frames import open_data_frame
from hazecast_trainer.readers.time_resolution import resolve_times
from hazecast_trainer.readers.unit_inference import convert_units
from tests.support.history import read_sources

START = 1_710_316_800  # 2024-03-13 08:00 UTC


@pytest.fixture
def scan():
    frame = pl.DataFrame(
        {
            "time": ["13/03/2024 09:00", "13/03/2024 10:00"],
            "pm25": [5, -999],
            "temp": [86, 86],
            "CO": [0.4, 0.6],
        }
    )
    return scan_sheet(open_data_frame("data", frame), ColumnOptions(QUANTITIES), None)


def test_unit_conversion_does_not_modify_its_input(scan):
    [converted] = convert_units([scan], QUANTITIES)
    assert [series.values[0] for series in converted.series] == [5, 30]
    assert (len(converted.warnings), sum(converted.excluded_counts.values())) == (1, 1)
    assert [series.values.tolist() for series in scan.series[:2]] == [[5, -999], [86, 86]]
    assert (scan.warnings, scan.excluded_counts) == ((), {})


def test_time_resolution_is_repeatable(scan):
    for _ in range(2):
        [resolved] = resolve_times([scan], ZoneInfo("Europe/Warsaw"), Hints())
        assert resolved.times.tolist() == [START, START + 3600]


def test_read_table_returns_unused_headers_except_times():
    frame = pl.DataFrame({"mean": [1.0], "model": ["a"], "created time": ["2024-03-13T08:00Z"]})
    assert read_table(frame, numbers=["mean"]).unused_headers == ("model",)


def test_sensor_option_does_not_hide_absence_of_valid_readings():
    with pytest.raises(UserError, match=r"no usable PM2\.5"):
        read_sources(pl.DataFrame({"time": [START], "pm25": [-999]}), sensor="roof")
