"""The layouts of real exports, filled with the same two hours of synthetic values."""
# ruff: noqa: E501, W293

import pytest

from hazecast_edge.common.errors import UserError
from tests.support.history import get_hourly_values, read_sources, write_file

HOUR_1, HOUR_2 = "2024-03-13 08:00", "2024-03-13 09:00"
EXPECTED_HOURS = {HOUR_1: 10, HOUR_2: 20.5}
HOURLY_CELLS = ";".join(["1,5;N"] * 9 + ["10;V", "20,5;V"] + ["0;N"] * 13)

# name: (sensor, --timezone, text)
LAYOUTS = {
    "US EPA AQS": (
        "06-037-1103",
        None,
        """
        "State Code","County Code","Site Num","Parameter Code","POC","Parameter Name","Date Local","Time Local","Date GMT","Time GMT","Sample Measurement","Units of Measure","MDL","State Name","Date of Last Change"
        "06","037","1103","88502",3,"Acceptable PM2.5 AQI & Speciation Mass","2024-03-13","00:00","2024-03-13","08:00",10,"Micrograms/cubic meter (LC)",2,"California","2024-06-01"
        "06","037","1103","88502",3,"Acceptable PM2.5 AQI & Speciation Mass","2024-03-13","01:00","2024-03-13","09:00",20.5,"Micrograms/cubic meter (LC)",2,"California","2024-07-01"
        """,
    ),
    "AirNow embassy": (
        "Kathmandu",
        "+02:00",
        """
        Site,Parameter,Date (LT),Year,Month,Day,Hour,NowCast Conc.,AQI,AQI Category,Raw Conc.,Conc. Unit,Duration,QC Name
        Kathmandu,PM2.5 - Principal,2024-03-13 10:00 AM,2024,03,13,10,55.1,150,Unhealthy,10,UG/M3,1 Hr,Valid
        Kathmandu,PM2.5 - Principal,2024-03-13 11:00 AM,2024,03,13,11,56.1,151,Unhealthy,20.5,UG/M3,1 Hr,Valid
        Kathmandu,PM2.5 - Principal,2024-03-13 12:00 PM,2024,03,13,12,56.1,151,Unhealthy,985,UG/M3,1 Hr,Invalid
        """,
    ),
    "OpenAQ archive": (
        "Del Norte-2178",
        None,
        """
        location_id,sensors_id,location,datetime,lat,lon,parameter,units,value
        2178,3919,Del Norte-2178,2024-03-13T02:00:00-06:00,35.1,-106.5,pm10,µg/m³,70
        2178,3920,Del Norte-2178,2024-03-13T02:00:00-06:00,35.1,-106.5,pm25,µg/m³,10
        2178,3920,Del Norte-2178,2024-03-13T03:00:00-06:00,35.1,-106.5,pm25,µg/m³,20.5
        2178,3921,Del Norte-2178,2024-03-13T03:00:00-06:00,35.1,-106.5,um025,particles/cm³,3
        """,
    ),
    "OpenAQ API": (
        "Mitte",
        None,
        """
        locationId,location,city,country,utc,local,parameter,value,unit
        7,Mitte,Berlin,DE,2024-03-13T09:00:00+00:00,2024-03-13T10:00:00+01:00,pm25,20.5,µg/m³
        7,Mitte,Berlin,DE,2024-03-13T08:00:00+00:00,2024-03-13T09:00:00+01:00,pm25,10,µg/m³
        """,
    ),
    "EEA CSV": (
        "STA-1",
        None,
        """
        Countrycode,AirQualityStation,SamplingPoint,AirPollutant,AirPollutantCode,AveragingTime,Concentration,UnitOfMeasurement,DatetimeBegin,DatetimeEnd,Validity,Verification
        PT,STA-1,SPO-1,PM2.5,pollutant/6001,hour,10,µg/m3,2024-03-13 09:00:00 +01:00,2024-03-13 10:00:00 +01:00,1,1
        PT,STA-1,SPO-1,PM2.5,pollutant/6001,hour,20.5,µg/m3,2024-03-13 10:00:00 +01:00,2024-03-13 11:00:00 +01:00,2,1
        PT,STA-1,SPO-1,PM2.5,pollutant/6001,hour,0,µg/m3,2024-03-13 11:00:00 +01:00,2024-03-13 12:00:00 +01:00,-99,1
        PT,STA-1,SPO-1,PM2.5,pollutant/6001,day,7,µg/m3,2024-03-13 00:00:00 +01:00,2024-03-14 00:00:00 +01:00,1,1
        """,
    ),
    "UK-AIR with titles": (
        "Leeds Centre",
        None,
        """
        Data supplied by UK-AIR on 1/4/2024
        All Data GMT hour ending
        Status: R =Ratified P=Provisional,P*=As supplied
        Site Name,,Leeds Centre
        Date,time,PM<sub>10</sub> particulate matter (Hourly measured),status,unit,PM<sub>2.5</sub> particulate matter (Hourly measured),status,unit
         
        13-03-2024,09:00,30,R,ugm-3,10,R,ugm-3 (BAM)
        13-03-2024,10:00,31,R,ugm-3,20.5,R,ugm-3 (BAM)
        """,
    ),
    "a column for each hour": (
        "8",
        "+01:00",
        "ESTACION;MAGNITUD;ANO;MES;DIA;"
        + ";".join(f"H{hour:02};V{hour:02}" for hour in range(1, 25))
        + f"\n8;PM2.5;2024;03;13;{HOURLY_CELLS}\n",
    ),
    "French agency": (
        "Gare",
        "UTC",
        """
        Date de début;Date de fin;code site;nom site;Polluant;valeur;valeur brute;unité de mesure;code qualité;validité
        2024/03/13 08:00:00;2024/03/13 09:00:00;FR01;Gare;PM2.5;10;10.02;µg-m3;A;1
        2024/03/13 09:00:00;2024/03/13 10:00:00;FR01;Gare;PM2.5;20.5;20.52;µg-m3;A;1
        2024/03/13 10:00:00;2024/03/13 11:00:00;FR01;Gare;PM2.5;90;90;µg-m3;N;-1
        """,
    ),
    "German agency": (
        "DEBE010",
        "Europe/Berlin",
        """
        Bundesland;Stationscode;Schadstoff;Datum;Uhrzeit;Messwert;Einheit
        Berlin;DEBE010;Feinstaub (PM₂,₅);'13.03.2024';'10:00';10;µg/m³
        Berlin;DEBE010;Feinstaub (PM₂,₅);'13.03.2024';'11:00';20,5;µg/m³
        Berlin;DEBE010;Feinstaub (PM₂,₅);'13.03.2024';'24:00';-;µg/m³
        """,
    ),
    "Korean agency": (
        "data",
        "Asia/Seoul",
        """
        측정일시,SO2,PM10,PM25
        2024031318,0.003,40,10
        2024031319,0.004,41,20.5
        2024031324,0.004,41,
        """,
    ),
    "PurpleAir, old download": (
        "data",
        None,
        """
        created_at,entry_id,PM1.0_CF1_ug/m3,PM2.5_CF1_ug/m3,UptimeMinutes,Temperature_F,Humidity_%,PM2.5_ATM_ug/m3,
        2024-03-13 08:01:10 UTC,1,3,99,10,50,40,10,
        2024-03-13 09:01:10 UTC,2,3,99,70,50,40,20.5,
        """,
    ),
    "PurpleAir API": (
        "131075",
        None,
        """
        time_stamp,sensor_index,humidity,temperature,pm2.5_alt,pm2.5_atm
        1710320400,131075,40,41,3,20.5
        1710316800,131075,40,40,3,10
        """,
    ),
    "PurpleAir map": (
        "data",
        "UTC",
        """
        "DateTime","Average","Porch A","Porch B"
        "2024-03-13 08:00:00",,10,11
        "2024-03-13 09:00:00",,20.5,21
        """,
    ),
    "AirGradient dashboard": (
        "School",
        None,
        """
        Location ID,Location Name,Location Type,Sensor ID,Local Date/Time,UTC Date/Time,# of aggregated records,PM2.5 (μg/m³) raw,PM2.5 (μg/m³) corrected,0.3μm particle count,Heat Index (°C)
        5,School,Outdoor,airgradient:0a1b,2024-03-13 16:00:00,2024-03-13T09:00:00.000Z,5,20.5,9,800,-
        5,School,Outdoor,airgradient:0a1b,2024-03-13 15:00:00,2024-03-13T08:00:00.000Z,5,10,4,400,-
        """,
    ),
    "Madavi": (
        "data",
        "UTC",
        """
        Time;durP1;ratioP1;P1;durP2;ratioP2;P2;SDS_P1;SDS_P2;Temp;Humidity;Samples;Signal
        2024/03/13 08:01:00;;;;;;;30;10;4.5;80;800000;-70
        2024/03/13 09:01:00;;;;;;;31;20.5;4.5;80;800000;-70
        """,
    ),
    "IQAir": (
        "data",
        None,
        """
        Date;Time;Timestamp;PM2_5(ug/m3);AQI(US);AQI(CN);PM10(ug/m3);Outdoor AQI(US);Temperature(C);Temperature(F)
        2024/03/13;16:00:00;1710316800;10;42;15;12;80;20;68
        2024/03/13;17:00:00;1710320400;20.5;69;30;22;80;20;68
        """,
    ),
    "Grafana, formatted": (
        "data",
        "UTC",
        """
        sep=;
        "Time";"air.mean_pm25"
        2024-03-13 08:00:00;10 µg/m³
        2024-03-13 09:00:00;20.5 µg/m³
        """,
    ),
    "InfluxDB 1 shell": (
        "shed",
        None,
        """
        name,time,host,pm25,sensor
        air,1710316800000000000,pi,10,shed
        air,1710320400000000000,pi,20.5,shed
        """,
    ),
    "Home Assistant in InfluxDB": (
        "porch",
        None,
        """
        ,result,table,_time,_value,_field,_measurement,domain,entity_id
        ,_result,0,2024-03-13T08:10:00.123456Z,10,value,µg/m³,sensor,porch_pm2_5
        ,_result,0,2024-03-13T09:10:00.1Z,20.5,value,µg/m³,sensor,porch_pm2_5

        ,result,table,_time,_value,_field,_measurement,domain,entity_id
        ,_result,1,2024-03-13T09:10:00Z,21,value,°C,sensor,kitchen_temperature
        """,
    ),
    "ESPHome in Home Assistant": (
        "shed",
        None,
        """
        entity_id,state,last_changed
        sensor.shed_particulate_matter_2_5_m_concentration,10,2024-03-13T08:10:00.000Z
        sensor.shed_particulate_matter_2_5_m_concentration,20.5,2024-03-13T09:10:00.000Z
        sensor.shed_pm2_5_aqi,70,2024-03-13T09:10:00.000Z
        """,
    ),
    "Open-Meteo": (
        "data",
        "UTC",
        """
        latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation
        52.5,13.4,38.0,0,GMT,GMT

        time,pm10 (μg/m³),pm2_5 (μg/m³)
        2024-03-13T08:00,30,10
        2024-03-13T09:00,31,20.5
        """,
    ),
    "Campbell logger": (
        "data",
        "UTC",
        """
        "TOA5","CR1000","CR1000","1234","Std.32","CPU:air.CR1","5678","Hourly"
        "TIMESTAMP","RECORD","PM25_Avg","AirTC_Avg"
        "TS","RN","mg/m3","Deg C"
        "","","Avg","Avg"
        "2024-03-13 08:00:00",0,0.010,"NAN"
        "2024-03-13 09:00:00",1,0.0205,4
        """,
    ),
    "pandas, index unnamed": (
        "data",
        None,
        ",pm25\n2024-03-13 08:00:00+00:00,10\n2024-03-13 09:00:00+00:00,20.5\n",
    ),
    "a zone in the header": (
        "data",
        None,
        "Time (UTC-05:30),PM 2.5\n2024-03-13 02:30,10\n2024-03-13 03:30,20.5\n",
    ),
    "hours as ranges": ("data", "UTC", "Date,Hour,PM2.5\n13/03/2024,08:00-09:00,10\n,09:00-10:00,20.5\n"),
    "only the period end": ("data", "UTC", "End time,PM2.5\n2024-03-13 09:00,10\n2024-03-13 10:00,20.5\n"),
    "a lagged column": ("data", None, "time,pm25_lag1,pm25\n1710316800,1,10\n1710320400,10,20.5\n"),
    "aligned with spaces": (
        "data",
        "UTC",
        "date        time    pm25\n2024-03-13  08:00   10\n2024-03-13  09:00   20.5\n",
    ),
}
COLUMN_OPTIONS = {"PurpleAir map": ["pm25=Porch A", "pm25_b=Porch B"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_export_layout(tmp_path, layout):
    sensor, timezone, text = LAYOUTS[layout]
    history = read_sources(
        write_file(tmp_path / "data.csv", text), timezone=timezone, columns=COLUMN_OPTIONS.get(layout, ())
    )
    assert get_hourly_values(history) == {sensor: EXPECTED_HOURS}


@pytest.mark.parametrize(
    ("layout", "offset_hours"), [("US EPA AQS", -8), ("AirGradient dashboard", 7), ("OpenAQ API", 1)]
)
def test_derives_site_offset_from_local_and_utc_columns(tmp_path, layout, offset_hours):
    assert (
        read_sources(write_file(tmp_path / "data.csv", LAYOUTS[layout][2])).raw.utc_offset
        == offset_hours * 3600
    )


def test_ignores_entity_of_another_device(tmp_path):
    history = read_sources(write_file(tmp_path / "data.csv", LAYOUTS["Home Assistant in InfluxDB"][2]))
    assert history.raw.quantities == ("pm25",)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("time,north PM2.5,south PM2.5,temperature\n{0},10,1,5\n{1},20.5,2,5", ()),
        (",north,,south,\ntime,PM2.5,temperature,PM2.5,temperature\n{0},10,5,1,5\n{1},20.5,5,2,5", ()),
        ("time,north,south,T\n{0},10,1,5\n{1},20.5,2,5", ("pm25=*", "temperature=T")),
        ("time,north,south,temperature\n{0},10,1,5\n{1},20.5,2,5", ("pm25=*",)),
        ("time,north,south,temperature\n{0},10,1,5\n{1},20.5,2,5", ("pm25=North", "pm25=south")),
        ("time,Raum,pm25,temp\n{0},north,10,5\n{0},south,1,5\n{1},north,20.5,5\n{1},south,2,5", ()),
        (
            "time,site,device,pm25,t\n{0},x,north,10,5\n{0},x,south,1,5\n{1},x,north,20.5,5\n{1},x,south,2,5",
            (),
        ),
        ("site,time,pm25,temp\nnorth,{0},10,5\n,{1},20.5,5\nsouth,{0},1,5\n,{1},2,5", ()),
        (
            "site,time,pm25,temp\nnorth,{0},10,5\nnorth,{1},20.5,5\nsouth,{0},1,5\nsouth,{1},2,\nSouth.,{1},,5",
            (),
        ),
        (
            "date,type,north,south\n{0},AQI,42,4\n{0},PM2.5,10,1\n{0},PM2.5_24h,3,3\n{0},temp,5,5\n"
            "{1},AQI,69,8\n{1},PM2.5,20.5,2\n{1},temp,5,5",
            (),
        ),
        (
            "Nr,1,2\nKod stacji,north,south\nWskaźnik,PM2.5,PM2.5\nCzas uśredniania,1g,1g\nJednostka,ug/m3,ug/m3\n"
            "Kod stanowiska,north-PM2.5-1g,south-PM2.5-1g\n{0},10,1\n{1},20.5,2",
            (),
        ),
        (
            "Station,north\nDate,PM2.5,Temp\n{0},10,5\n{1},20.5,5\n\n"
            "Station,south\nDate,Temp,PM2.5\n{0},5,1\n{1},5,2",
            (),
        ),
    ],
)
def test_reads_several_sensors_from_one_table(tmp_path, text, columns):
    history = read_sources(
        write_file(tmp_path / "data.csv", text.format(HOUR_1, HOUR_2)), timezone="UTC", columns=columns
    )
    assert get_hourly_values(history) == {"north": EXPECTED_HOURS, "south": {HOUR_1: 1, HOUR_2: 2}}
    if "Kod" not in text:
        assert get_hourly_values(history, "temperature") == {
            name: {HOUR_1: 5, HOUR_2: 5} for name in ("north", "south")
        }


def test_stacked_table_uses_its_own_header(tmp_path):
    text = f"From Date,PM2.5\n{HOUR_1},10\n{HOUR_2},20.5\n\nFrom Date,NO2\n{HOUR_1},70\n{HOUR_2},80\n"
    history = read_sources(write_file(tmp_path / "data.csv", text), timezone="UTC")
    assert get_hourly_values(history) == {"data": EXPECTED_HOURS}
    assert get_hourly_values(history, "no2") == {"data": {HOUR_1: 70, HOUR_2: 80}}


def test_parameter_qualifier_is_not_a_device_at_a_named_station(tmp_path):
    text = f"time,site,parameter,value\n{HOUR_1}Z,a,PM2.5,10\n{HOUR_1}Z,a,Outdoor Temperature,4\n"
    assert get_hourly_values(read_sources(write_file(tmp_path / "data.csv", text)), "temperature") == {
        "a": {HOUR_1: 4}
    }
    assert read_sources(
        write_file(tmp_path / "data.csv", text.replace("site,", "").replace(",a,", ","))
    ).raw.quantities == ("pm25",)


def test_warns_about_duplicate_timestamps(tmp_path):
    history = read_sources(
        write_file(tmp_path / "data.csv", "time,x,pm25\n" + "1710316800,1,8\n1710316800,2,12\n" * 3)
    )
    assert get_hourly_values(history) == {"data": {HOUR_1: 10}}
    assert "--column sensor=" in history.warnings[0]


def test_flag_masks_only_its_own_column(tmp_path):
    text = f"time,pm25,pm25_flag,pm10,pm10_flag,wifi_status\n{HOUR_1},10,ok,9,invalid,error\n{HOUR_2},99,bad,30,,\n"
    history = read_sources(write_file(tmp_path / "data.csv", text), timezone="UTC")
    assert (get_hourly_values(history), get_hourly_values(history, "pm10")) == (
        {"data": {HOUR_1: 10}},
        {"data": {HOUR_2: 30}},
    )


def test_selects_columns_by_name_or_number(tmp_path):
    with_header = write_file(
        tmp_path / "a.csv", f"created_at,field1,field4\n{HOUR_1}Z,50,10\n{HOUR_2}Z,-1,20.5\n"
    )
    with pytest.raises(UserError, match=r"no PM2.5 column.*field1, field4.*--column pm25="):
        read_sources(with_header)
    history = read_sources(with_header, columns=["PM2.5=Field4", "temperature=field1:F"])
    assert get_hourly_values(history) == {"a": EXPECTED_HOURS}
    assert get_hourly_values(history, "temperature")["a"][HOUR_1] == 10
    without_header = write_file(tmp_path / "b.csv", f"{HOUR_1}Z,50,10\n{HOUR_2}Z,51,20.5\n")
    assert get_hourly_values(read_sources(without_header, columns=["pm25=3"])) == {"b": EXPECTED_HOURS}


def test_selects_parameter_by_code(tmp_path):
    text = f"time,parameter,value\n{HOUR_1}Z,9,10\n{HOUR_1}Z,8,70\n{HOUR_2}Z,9,20.5\n"
    with pytest.raises(UserError, match="parameters are: 8, 9"):
        read_sources(write_file(tmp_path / "data.csv", text))
    assert get_hourly_values(read_sources(tmp_path / "data.csv", columns=["pm25=9"])) == {
        "data": EXPECTED_HOURS
    }


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("pm25", "Write it like"),
        ("smog=pm25", "Write it like"),
        ("pm10=nothing", "matches nothing"),
        ("pm25=pm25:F", "not a unit of pm25"),
    ],
)
def test_rejects_invalid_column_option(tmp_path, option, message):
    with pytest.raises(UserError, match=message):
        read_sources(write_file(tmp_path / "data.csv", f"time,pm25\n{HOUR_1}Z,10\n"), columns=[option])
