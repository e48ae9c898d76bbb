import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.sinks.csv_export import write_forecasts


def test_hourly_and_daily_tables_cannot_share_a_file(tmp_path):
    (file := tmp_path / "forecasts.csv").write_text("earlier")
    with pytest.raises(UserError, match="another file"):
        write_forecasts(file, [], daily=file)
    assert file.read_text() == "earlier"
