import re
from pathlib import Path

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import BrokerConfig, InfluxConfig
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.site import Config, RetentionConfig
from tests.support.servers import ROOT

MANUAL = (ROOT / "docs/configuration.md").read_text()


@pytest.fixture
def config_file(tmp_path):
    return tmp_path / "site.toml"


def test_options_override_the_file_and_paths_resolve_against_their_source(config_file):
    config_file.write_text(
        '\ufeffstate = "here"\r\nmodel = "m.onnx"\r\ngrace = 5\r\n[broker]\r\nusername = "me"\r\n'
    )
    config = load_config(config_file, grace=0, broker__url="mqtt://other", prefix=None)
    assert (config.state, config.model) == (config_file.parent / "here", str(config_file.parent / "m.onnx"))
    assert (config.grace, config.prefix, config.broker.username) == (0, "hazecast", "me")
    assert config.broker.address == ("other", 1883)
    assert load_config(config_file, state=Path("there")).state == Path.cwd() / "there"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graec = 5", "unknown key graec. Did you mean grace?"),
        ('[broker]\nURL = "mqtt://x"', "unknown key broker.URL. Did you mean url?"),
        ('grace = "soon"', "grace: Expected `float`, got `str`"),
        ("state = 3", "state: Expected `Path`, got `int`"),
        ('[broker]\nhost = "x"', "unknown key broker.host. The keys here are url, "),
        ('[broker]\ntimezone = "UTC"', "one at the top of the file"),
        ("level = 50", r"one under \[answers.alerts\]"),
        ('[influx]\ntoken = "secret"', "set token_file"),
        ('[broker]\nurl = "mqtt://me:secret/2@x"', "broker: the URL holds a password"),
        ('[broker]\nurl = "mqtt://my host"', "should look like"),
        ("[quantities.co2]\nlow = 5\nhigh = 1", "quantities.co2: `low` must be below"),
        ("[quantities.pm25_raw]", "needs a new name"),
        ("answers.leads = 24", "answers.leads: Expected `array`, got `int`"),
        ("[sensors.Back room]", "name with spaces"),
        ("grace =\u00a05", "no-break space"),
        ("\u00a0\u00a0grace = 5", "no-break space"),
        ("name = \u201cshed\u201d", "straight quote"),
        ('name = "a/b"', "letters, digits"),
        ("grace = 1\ngrace = 2", "each key and heading once"),
        ("[keep]\nreadings_days = 0", "keep.readings_days"),
        ('[broker]\nurl = "localhost:1883"', "broker: .* should look like mqtt://host:port"),
        ('[broker]\nurl = "mqtt://x:port"', "broker: .*port"),
        ('[broker]\nurl = "mqtt://me:secret@x"', "broker: the URL holds a password"),
        ('[broker]\nurl = "me:secret@x:1883"', "broker: the URL holds a password"),
        ('[influx]\nurl = "http://x/write?u=me&p=secret"\nbucket = "b"', "influx: the URL should end"),
        ('[broker]\npassword = "secret"', "password_"),
        ('[influx]\nurl = "http://x"', "influx: Object missing required field `bucket`"),
        ('[sensors.shed]\n[sensors.roof]\nindoor = "maybe"', r"sensors\.roof\.indoor"),
        ('[sources]\npreset = "tasmota"', r"\[\[sources\]\]"),
        ('[web]\nlisten = "é..é:80"', "should be HOST:PORT"),
        ('prefix = "a/#"', "prefix"),
        ('timezone = "CEST"', "Unknown time zone"),
        ("prefix = home", "line 1.*needs quotes"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_error_names_the_key(config_file, text, message):
    config_file.write_text(text)
    with pytest.raises(UserError, match=message) as error:
        load_config(config_file)
    assert "secret" not in str(error.value).replace(str(config_file), "")


def test_scalar_is_accepted_as_a_list_and_integer_as_a_string(config_file):
    config_file.write_text(
        'state = "~nobody-here/s"\nweb.listen = 9000\nupdates.trust = "a.pub"\n'
        "sensors.roof.devices = 7654321\n"
        'sources = [{ preset = "airrohr", topic = "air", devices = [7654321] }]'
    )
    config = load_config(config_file)
    assert config.state == config_file.parent / "~nobody-here/s"
    assert config.web.parse_address() == ("127.0.0.1", 9000)
    assert config.updates.trust == (config_file.parent / "a.pub",)
    assert config.sensors["roof"].devices == config.sources[0].devices == ("7654321",)


def test_multiline_secret_is_rejected_without_being_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("HAZECAST_INFLUX_TOKEN", "abc\r\n")
    assert InfluxConfig("http://x", "air").read_token() == "abc"
    (token_file := tmp_path / "token").write_text("# for the roof\nabc==\n")
    with pytest.raises(UserError, match="one line") as error:
        InfluxConfig("http://x", "air", token_file=token_file).read_token()
    assert "abc==" not in str(error.value)


@pytest.mark.parametrize("name", ["Küche", "北京-1", "दिल्ली"])
def test_name_accepts_the_letters_of_any_script(name):
    assert load_config(name=name).name == name


def test_url_username_is_percent_decoded():
    assert BrokerConfig("mqtts://valley%40ttn@x").read_credentials()[0] == "valley@ttn"


def test_grace_has_no_upper_limit():
    assert load_config(grace=1e6).grace == 1e6


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
def test_documented_examples_load(config_file, example):
    config_file.write_text(example)
    assert load_config(config_file).influx.bucket == "air"


@pytest.mark.parametrize("section", [Config, BrokerConfig, InfluxConfig, RetentionConfig])
def test_manual_documents_every_key(section):
    assert [key for key in section.__struct_fields__ if not re.search(rf"`\[*{key}\b", MANUAL)] == []
