"""Simulated readings in the layouts and date formats of national agencies and localized spreadsheets."""

from datetime import datetime, timedelta

import pytest
import xlsxwriter

from hazecast_edge.common.errors import UserError
from tests.support.history import get_hourly_values, read_sources, write_file

TIMES = [datetime.fromisoformat("2024-02-13") + timedelta(hours=index) for index in range(72)]
EXPECTED_HOURS = {f"{time:%Y-%m-%d %H:%M}": 10.5 + index for index, time in enumerate(TIMES)}


def write_table(tmp_path, header, row):
    """Write a `row` per hour, where `t` and `end` bound the hour and `nth` is its number from 1 to 24."""
    rows = (
        row.format(
            t=time,
            end=time + timedelta(hours=1),
            nth=time.hour + 1,
            fraction=time.hour / 24,
            half=("上午", "下午")[time.hour // 12],
            letter="ap"[time.hour // 12],
            v=10.5 + index,
            mg=(10.5 + index) / 1000,
        )
        for index, time in enumerate(TIMES)
    )
    return write_file(tmp_path / "data.csv", "\n".join([header, *rows, ""]))


@pytest.mark.parametrize(
    "time_format",
    [
        "{t.day} févr. {t:%Y %Hh%M}",
        "Di., {t.day}. Februar {t:%Y, %H:%M} Uhr",
        "{t.day} de fevereiro de {t:%Y} às {t:%H:%M}",
        "{t.day} февраля {t:%Y %H:%M}",
        "{t:%d%b%Y:%H:%M:%S}",
        "{t:%Y}年{t:%m}月{t:%d}日{t:%H}时",
        "{t:%Y/%m/%d} {half} {t:%I:%M:%S}",
        "{t:%d/%m/%Y %I:%M} {letter}. m.",
        "{t:%d/%m/%Y %H:%M} SAST",
        "{t:%d/%m/%Y %H:%M} AMT",
        "{t:%d/%m}/2567 {t:%H:%M}",
    ],
)
def test_parses_localized_timestamps(tmp_path, time_format):
    assert get_hourly_values(
        read_sources(write_table(tmp_path, "time;pm25", time_format + ";{v}"), timezone="UTC")
    ) == {"data": EXPECTED_HOURS}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("einddatumtijd;begindatumtijd;component;waarde", "{end};{t};PM2.5;{v}"),
        ("DATE_PST,DATE,TIME,PM25", "{end},{t:%Y-%m-%d},{nth}:00,{v}"),
        ("date,start_hour,pm25", "{t:%Y-%m-%d},{t.hour},{v}"),
        ("Pvm;Klo;PM2.5", "{t:%d.%m.%Y};{nth};{v}"),
        ("date,time,pm25", "{t:%Y-%m-%d},{fraction:.6f},{v}"),
        ("FECHA (YYMMDD);HORA (HHMM);MP2.5", "{t:%y%m%d;%H%M};{v}"),
        ("Year,m,d,Time,Pienhiukkaset <2.5 µm [µg/m3]", "{t:%Y,%m,%d,%H:%M},{v}"),
        ("Year,DOY,Hour,FSP", "{t:%Y,%j},{t.hour},{v}"),
        ("监测时间,PM2.5浓度(μg/m³)", "{t},{v}"),
        ("time,PM10/PM2.5,PM2.5-10,\u0420\u041c2.5", "{t},2,3,{v}"),
        ("PM2.5 hourly (mg/m³)\ndate,value", "{t},{mg}"),
        ('"date" "pm25"', '"{nth}" "{t}" {v}'),
        ("time pm10 pm25", "{t} 99 {v}"),
        ("epoch,date,pm25", "1.71E+12,{t},{v}"),
        ("valid_time,pm2p5", "{t},{v}e-9"),
        ("time,pm25,flag", "{t},{v},V\n{t},900,I"),
        ("date,parameter,value,unit", "{t},PM2.5,{v},105"),
    ],
)
def test_reads_agency_layouts(tmp_path, header, row):
    assert get_hourly_values(read_sources(write_table(tmp_path, header, row), timezone="UTC")) == {
        "data": EXPECTED_HOURS
    }


def test_selected_column_uses_unit_from_header(tmp_path):
    path = write_table(tmp_path, "time,ConcHR(mg/m3)", "{t}Z,{mg}")
    assert get_hourly_values(read_sources(path, columns=["pm25=ConcHR*"])) == {"data": EXPECTED_HOURS}


def test_title_names_the_station_and_summary_rows_are_skipped(tmp_path):
    path = write_table(tmp_path, "Station: Bend  Type: AVG 1 Hr.\ntime,pm25", "{t}Z,{v}")
    write_file(path, path.read_text() + "Maximum,99\n" * 8)
    assert get_hourly_values(read_sources(path)) == {"Bend": EXPECTED_HOURS}


def test_header_determines_date_order(tmp_path):
    path = write_file(
        tmp_path / "data.csv", "Date (MM/DD/YYYY),Time,pm25\n01/02/2024,08:00,5\n01/02/2024,09:00,6"
    )
    assert get_hourly_values(read_sources(path, timezone="UTC")) == {
        "data": {"2024-01-02 08:00": 5, "2024-01-02 09:00": 6}
    }


def test_rejects_12_hour_times_without_am_and_pm(tmp_path):
    with pytest.raises(UserError, match="AM and PM"):
        read_sources(write_table(tmp_path, "time,pm25", "{t:%Y-%m-%d %I:%M},{v}"), timezone="UTC")


@pytest.mark.parametrize(
    ("header", "row"), [("time,PM2.5,unit", "{t}Z,{v},AQI"), ("time,PM2.5\n,AQI", "{t}Z,{v}")]
)
def test_rejects_aqi_as_unit(tmp_path, header, row):
    with pytest.raises(UserError, match="AQI"):
        read_sources(write_table(tmp_path, header, row))


def test_reads_sensor_names_from_second_header_row(tmp_path):
    values = get_hourly_values(
        read_sources(write_table(tmp_path, ",pm25,pm25\nsensor,north,south\ntime,,", "{t}Z,1,{v}"))
    )
    assert values["south"] == EXPECTED_HOURS


@pytest.mark.parametrize(
    ("text", "expected_phrases"),
    [
        ("Date (PST),pm25\n2024-07-13 08:00,5", ["--timezone -08:00"]),
        ("Date,pm25\n2024-07-13 08:00 PST,5", ["--timezone -08:00"]),
        ("Date,pm25\n2024-01-13 08:00 PST,5\n2024-07-13 08:00 PDT,5", []),
        ("Date,pm25,Temp,Wind speed (mph)\n2024-01-13 08:00,5,28,3", ["Temp:F"]),
    ],
)
def test_warns_about_ambiguous_zone_or_unit(tmp_path, text, expected_phrases):
    warnings = read_sources(write_file(tmp_path / "data.csv", text), timezone="America/Los_Angeles").warnings
    assert all(phrase in warning for phrase, warning in zip(expected_phrases, warnings, strict=True))


def test_adjacent_tables_use_separate_time_columns(tmp_path):
    values = get_hourly_values(
        read_sources(write_table(tmp_path, "time,North PM2.5,,time,South PM2.5", "{end}Z,1,,{t}Z,{v}"))
    )
    assert values["South"] == EXPECTED_HOURS


def test_rejects_distant_workbook_cell_unless_empty(tmp_path):
    def write_workbook(stray_value):
        with xlsxwriter.Workbook(tmp_path / "data.xlsx") as file:
            sheet = file.add_worksheet()
            sheet.write_row(0, 0, ["time", "pm25"])
            sheet.write_row(1, 0, ["2024-02-13 00:00Z", 5])
            sheet.write("CA800000", stray_value, file.add_format({"bold": True}))
        return tmp_path / "data.xlsx"

    assert get_hourly_values(read_sources(write_workbook(None))) == {"data": {"2024-02-13 00:00": 5}}
    with pytest.raises(UserError, match="column CA and row 800,000"):
        read_sources(write_workbook("x"))
