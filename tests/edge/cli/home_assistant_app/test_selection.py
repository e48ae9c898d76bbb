"""Which entities the app reads, and where it takes them to be."""

import pytest

from hazecast_edge.cli._home_assistant_app.discovery import NotReadyError
from hazecast_edge.data.times import HOUR
from tests.support.fake_core import MICROGRAMS


@pytest.fixture
def discover_fields(start_discovery):
    def discover(**options):
        sources = start_discovery(**options).discover_site().config.sources
        return {source.name: source.fields for source in sources}

    return discover


def test_a_devices_other_quantities_join_its_sensor(core, discover_fields):
    entities = {
        "sensor.garden_raw_pm2_5": (),
        "sensor.garden_pm2_5": (),
        "sensor.garden_pm2_5_24h_average": (),
        "sensor.garden_pm2_5_particle_count": (None, "particles/dL"),
        "sensor.garden_pm2_5_aqi": ("aqi", None),
        "sensor.garden_coarse_dust": ("pm10",),
        "sensor.garden_nitrogen_dioxide": ("nitrogen_dioxide", "ppb"),
        "sensor.garden_ozone": ("ozone", None),
        "sensor.garden_co2": ("carbon_dioxide", "ppm"),
        "sensor.garden_dew_point": ("temperature", "°C"),
        "sensor.garden_esp_temperature": ("temperature", "°C"),
        "sensor.garden_bme280_temperature": ("temperature", "°F"),
        "sensor.garden_indoor_humidity": ("humidity", "%"),
        "sensor.garden_outdoor_humidity": ("humidity", "%"),
    }
    core.add_device("Garden", entities)
    core.add_entity("sensor.garden_humidity", "humidity", "%")  # of another device
    expected = {
        "pm25": "sensor.garden_pm2_5",
        "pm10": "sensor.garden_coarse_dust",
        "no2": "sensor.garden_nitrogen_dioxide",
        "temperature": "sensor.garden_bme280_temperature",
        "humidity": "sensor.garden_outdoor_humidity",
    }
    assert discover_fields() == {"Garden": expected}
    del expected["no2"]
    assert discover_fields(exclude=["sensor.garden_nitrogen_dioxide"]) == {"Garden": expected}


def test_a_gateways_channels_and_entities_without_a_device_are_matched_by_id(core, discover_fields):
    channels = {"sensor.gw_pm2_5_1": (), "sensor.gw_pm2_5_2": (), "sensor.gw_humidity": ("humidity", "%")}
    core.add_device("Gateway", channels)
    core.add_entity("sensor.shed_pm25", None)
    core.add_entity("sensor.shed_humidity", None, "%")
    core.add_entity("sensor.lane_pm25", None, "AQI")
    assert list(discover_fields().values()) == [
        {"pm25": "sensor.gw_pm2_5_1"},
        {"pm25": "sensor.gw_pm2_5_2"},
        {"pm25": "sensor.shed_pm25", "humidity": "sensor.shed_humidity"},
    ]


def test_forecasts_are_never_inputs(core, start_discovery):
    core.add_device("Renamed", {"sensor.renamed_pm2_5": ()}, {"identifiers": ["hazecast_0123456789ab"]})
    core.add_entity("sensor.hazecast_garden_pm2_5")
    core.add_entity("sensor.city_pm2_5_forecast")
    core.add_entity("sensor.smoothed_pm2_5", is_helper=True)
    with pytest.raises(
        NotReadyError, match=r"(?s)no PM2.5 sensor.*renamed_pm2_5` is skipped: it is an output"
    ):
        start_discovery(outdoor=["sensor.renamed_pm2_5"]).discover_site()


@pytest.mark.parametrize(
    ("name", "entry", "is_indoor"),
    [
        ("Vindstyrka", {}, True),
        ("SDS011", {"area": "Balkon"}, False),
        ("SDS011", {"area": "Wintergarten"}, True),
        ("Outside air", {}, False),
        ("Backyard", {"area": "Garden room"}, True),
        ("AirGradient", {"integration": "airgradient", "device": {"model_id": "O-1PST"}}, False),
        ("AirGradient", {"integration": "airgradient", "device": {"model_id": "I-9PSL"}}, True),
        ("Station 114", {"device": {"is_service": True}}, False),
        ("Elm", {"integration": "purpleair"}, False),
        ("Elm indoor", {"integration": "purpleair"}, True),
    ],
)
def test_a_sensor_is_indoors_without_evidence_to_the_contrary(core, start_discovery, name, entry, is_indoor):
    core.add_device(name, {"sensor.air_pm2_5": ()}, **entry)
    assert start_discovery().discover_site().config.sensors[name].indoor == is_indoor
    opposite = {"outdoor" if is_indoor else "indoor": [" Sensor.Air_PM2_5, "]}
    assert start_discovery(**opposite).discover_site().config.sensors[name].indoor != is_indoor


def test_skipped_entities_are_explained_and_can_be_listed(core, discover_fields):
    core.add_device("Garden", {"sensor.garden_pm2_5": ()})
    core.add_device("Purifier", {"sensor.purifier_pm2_5": (), "fan.purifier": (None, None)})
    core.add_entity("sensor.corrected", is_helper=True)
    core.add_entity("sensor.old_pm2_5", state="unavailable")
    core.add_entity("sensor.dust", None)
    core.add_entity("sensor.index", "aqi", None)
    assert discover_fields().keys() == {"Garden"}
    assert core.notifications[-1].splitlines()[:4] == [
        "- `sensor.garden_pm2_5` is outdoors.",
        "- `sensor.corrected` is skipped: it is computed from other entities.",
        "- `sensor.old_pm2_5` is skipped: it has no value yet.",
        "- `sensor.purifier_pm2_5` is skipped: it belongs to an air purifier or another appliance.",
    ]
    listed = ["sensor.purifier_pm2_5", "sensor.corrected", "sensor.dust", "sensor.index", "sensor.typo"]
    assert discover_fields(indoor=listed).keys() == {"Garden", "Purifier", "sensor.corrected", "sensor.dust"}
    assert core.notifications[-1].count("is not a PM2.5 sensor in µg/m³") == 2


def test_a_sensor_keeps_its_name(core, discover_fields):
    core.add_device("Garden", {"sensor.a_pm2_5": ()})
    core.add_device("Garden", {"sensor.b_pm2_5": ()})
    expected = {"Garden": {"pm25": "sensor.a_pm2_5"}, "sensor.b_pm2_5": {"pm25": "sensor.b_pm2_5"}}
    assert discover_fields() == expected
    core.add_device("Renamed device", {"sensor.a_pm2_5": ("pm25", MICROGRAMS, "unavailable")})
    assert discover_fields() == expected
    del core.states["sensor.a_pm2_5"]
    core.add_device("Garden", {"sensor.renamed_pm2_5": ()})
    assert discover_fields() == expected | {"Garden": {"pm25": "sensor.renamed_pm2_5"}}


def test_the_last_value_of_a_silent_outdoor_device_is_not_read(core, discover_fields):
    for name, hours in (("Garden", 7), ("Porch", 5), ("Office", 7)):
        core.add_device(name, {f"sensor.{name.lower()}_pm2_5": ()}, silent_seconds=hours * HOUR)
    assert discover_fields().keys() == {"Porch", "Office"}
