import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.overlay import REMOTE_KEYS, apply_overlay, parse_overlay, summarize_overlay
from hazecast_edge.config.sensors import SensorConfig

LOCAL_FILE = """
timezone = "Europe/Warsaw"
threshold = 15
[answers.alerts]
within_hours = 12
webhook_file = "webhook"
[sensors.roof]
group = "hill"
calibration = { slope = 0.5, offset = 2 }
exclude = [{ from = 2026-01-01, until = 2026-01-03 }]
[[sources]]
topic = "old/{device}"
[[sources]]
listen = "127.0.0.1:8097"
"""


@pytest.fixture
def local_config(tmp_path):
    (tmp_path / "site.toml").write_text(LOCAL_FILE)
    return load_config(tmp_path / "site.toml")


def overlay_text(config, text):
    return apply_overlay(config, parse_overlay(text.encode()))


def test_remote_keys_win_and_the_other_local_keys_stay(local_config):
    text = """\ufeffthreshold = 25\r
    answers.alerts.level = 50
    sensors.roof = { calibration = { slope = 0.8 }, latitude = 50.1, longitude = 19.9, clock = "arrival" }
    sensors.station.reference = true
    sources = [{ topic = "new/{device}" }]
    """
    config = overlay_text(local_config, text)
    alerts, roof = config.answers.alerts, config.sensors["roof"]
    assert (config.threshold, alerts.level, alerts.within_hours) == (25, 50, 12)
    assert alerts.webhook_file == local_config.answers.alerts.webhook_file
    assert (roof.group, roof.exclude) == ("hill", local_config.sensors["roof"].exclude)
    assert (roof.calibration.slope, roof.calibration.offset, roof.latitude) == (0.8, 0, 50.1)
    assert config.sensors["station"].reference
    assert [source.listen or source.topic for source in config.sources] == ["127.0.0.1:8097", "new/{device}"]
    assert summarize_overlay(parse_overlay(text.encode())) == (
        "threshold = 25, answers.alerts.level = 50, sensors (2), sources (1)"
    )
    assert overlay_text(local_config, "") == local_config


def test_every_sensor_setting_is_a_remote_key():
    assert REMOTE_KEYS["sensors"]["*"].keys() == set(SensorConfig.__struct_encode_fields__)


@pytest.mark.parametrize(
    "text",
    [
        *(f'{key} = "x"' for key in ("state", "model", "prefix", "name", "answers.alerts.webhook_file")),
        *(
            f'{key} = "x"'
            for key in ("updates.trust", "web.listen", "broker.url", "influx.url", "outlook.url")
        ),
        *(f'[[sources]]\n{key} = "x"' for key in ("listen", "url", "broker.url", "path", "ca_file")),
        *(f'[[sources]]\n{key} = "x"' for key in ("token_file", "token_env")),
        "keep.max_megabytes = 1",
        'answers = [{ alerts = { webhook_file = "x" } }]',
    ],
)
def test_a_path_secret_key_listener_or_address_is_refused(text):
    with pytest.raises(UserError, match="not a remote key"):
        parse_overlay(text.encode())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("threshold = -1", "threshold"),
        ("threshold = ", "not valid TOML"),
        ("answers = 5", "answers"),
        ('sources = [[{ url = "x" }]]', "sources"),
        ('timezone = "Nowhere/Land"', "Nowhere"),
        ("[sensors.roof]\nlatitude = 5", "longitude"),
        pytest.param("#" * 2_000_001, "over 2 MB", id="oversized"),
    ],
)
def test_an_invalid_configuration_is_refused_with_its_cause(local_config, text, expected):
    with pytest.raises(UserError, match=expected):
        overlay_text(local_config, text)
