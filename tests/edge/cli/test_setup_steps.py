"""The parsers of the answers to `setup`, and the adoption of a trial run."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.cli._setup.adoption import adopt_trial
from hazecast_edge.cli._setup.prompts import parse_coordinates, parse_selection
from hazecast_edge.cli._setup.site import propose_standard
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.storage.database import lock_directory

NAMES = list("abcdefgh")


@given(
    st.integers(-9000, 9000), st.integers(-18000, 18000), st.sampled_from([", ", " ", "; "]), st.booleans()
)
def test_coordinates_are_read_as_people_type_them(latitude, longitude, separator, has_decimal_comma):
    expected = (latitude / 100, longitude / 100)
    signed = [f"{value:.2f}" for value in expected]
    lettered = [
        f"{abs(value):.2f}° {pair[value < 0]}" for value, pair in zip(expected, ("NS", "ew"), strict=True)
    ]
    for text in map(separator.join, (signed, lettered)):
        assert parse_coordinates(text.replace(".", ",") if has_decimal_comma else text) == expected


@pytest.mark.parametrize("text", ["52,23", "52.23", "151.2, -33.9", "21E 52N", "nan, 1", "1, 2, 3"])
def test_ambiguous_coordinates_are_refused(text):
    with pytest.raises(ValueError, match="decimal degrees"):
        parse_coordinates(text)


@given(st.sets(st.integers(1, len(NAMES))), st.text("0123 ,-a"))
def test_a_selection_holds_the_numbered_names(numbers, arbitrary_text):
    assert parse_selection(", ".join(map(str, numbers)), NAMES) == {NAMES[number - 1] for number in numbers}
    assert parse_selection("2 - 4;8", NAMES) == set("bcdh")
    with suppress(ValueError):
        assert parse_selection(arbitrary_text, NAMES) <= set(NAMES)


def test_the_standard_follows_the_time_zone():
    zones = ["Europe/London", "Europe/Rome", "Asia/Shanghai", "Asia/Kolkata", "America/Denver", "+0100"]
    assert [*map(propose_standard, zones)] == ["uk", "eu-2024", "cn-2026", "in", "us-2024", "us-2024"]


def test_adoption_copies_the_named_files_and_retires_the_trial_state(tmp_path):
    contents = {"secret": "first", "keys/secret": "second", "model.onnx": "model", "trial/state.db": "hours"}
    for name, content in contents.items():
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(content)
    (trial_config := tmp_path / "home/hazecast.toml").write_text(
        'state = "trial"\nmodel = "model.onnx"  # Mine\nupdates.trust = ["keys/secret"]\n'
        '[broker]\npassword_file = "secret"\n'
    )
    (tmp_path / "etc").mkdir()
    paths = (trial_config, service_config := tmp_path / "etc/site.toml", tmp_path / "var/state")
    with lock_directory(tmp_path / "home/trial"), pytest.raises(UserError, match="still running"):
        list(adopt_trial(*paths))
    assert not list((tmp_path / "etc").iterdir())

    list(adopt_trial(*paths))
    assert not (tmp_path / "home/trial").exists()
    assert next(tmp_path.glob("home/trial.adopted-*/state.db")).read_text() == "hours"
    (tmp_path / "home").rename(tmp_path / "hidden")
    config = load_config(service_config)
    assert (tmp_path / "var/state/state.db").read_text() == "hours"
    assert config.broker.read_credentials()[1] == "first"
    assert config.broker.password_file.stat().st_mode & 0o777 == 0o600
    assert config.updates.trust[0].read_text() == "second"
    assert service_config.read_text().startswith('model = "adopted/1-model.onnx"  # Mine\n')
