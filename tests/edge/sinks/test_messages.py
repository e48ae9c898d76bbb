import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.aqi.index import compute_running_index
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import OUTPUTS, ForecastSet
from hazecast_edge.sinks.home_assistant import encode_discovery_message, format_discovery_topic
from hazecast_edge.sinks.influx.line_protocol import encode_forecast_lines
from hazecast_edge.sinks.mqtt_messages import encode_json
from hazecast_edge.sinks.published_forecasts import ForecastPresenter
from tests.support.forecasts import ORIGIN, make_forecast_batch


def parse_config(**settings):
    return msgspec.convert(settings, Config)


def decode_messages(batch, **settings):
    config, now = parse_config(**settings), datetime.fromtimestamp(ORIGIN, UTC)
    presenter = ForecastPresenter(config, now, lambda _: {}, lambda _: 0, {})
    return json.loads(
        encode_json(
            presenter.present_forecasts(ForecastSet.from_batches([batch]), config.answers.leads).messages
        )
    )


@given(st.lists(st.floats(0, 5000, width=32), min_size=1, max_size=96), st.text(min_size=1))
def test_forecast_message_index_is_reproducible_from_its_curve(medians, name):
    batch = make_forecast_batch({name + "!": 7, name: medians})
    message = decode_messages(batch)[1]
    assert (message["format"], message["sensor"], message["leads"]) == (1, name, list(range(1, 97)))
    for column, output in enumerate(OUTPUTS):
        assert message[output] == pytest.approx(batch.curve[1, :, column], abs=0.0501)
    hours = np.array([10.0] * 11 + message["p50"])
    assert message["index"] == compute_running_index(STANDARDS["us-2024"], hours, last_hours=96).tolist()


def test_forecast_message_has_standard_scale_and_concentrations():
    settings = {"answers": {"standard": "in"}, "sensors": {"roof": {"calibration": "epa"}}}
    (message,) = decode_messages(make_forecast_batch({"roof": 45}, observed=[45]), **settings)
    assert (message["standard"], message["scale"]) == ("in", "epa")
    assert message["now"] == {"pm25": 45, "index": None, "category": None}
    assert message["index"][:16] == [None] * 14 + [75] * 2
    assert (message["origin"], message["expires"]) == (
        "2026-03-14T08:00:00+00:00",
        "2026-03-14T12:00:00+00:00",
    )


def test_lead_selection_does_not_change_the_summary():
    batch = make_forecast_batch({"roof": np.arange(96.0)})
    (complete,), (trimmed,) = decode_messages(batch), decode_messages(batch, answers={"leads": [24, 3, 3]})
    assert (trimmed["leads"], trimmed["p50"]) == ([3, 24], [2, 23])
    assert trimmed["index"] == [complete["index"][2], complete["index"][23]]
    assert (trimmed["tomorrow"], trimmed["clean_window"]) == (complete["tomorrow"], complete["clean_window"])


def test_decision_line_is_independent_of_other_sensors():
    single = encode_forecast_lines(
        ForecastSet.from_batches([make_forecast_batch({"a b": 20}, observed=[12])]), Config(), UTC
    ).splitlines()
    batched = encode_forecast_lines(
        ForecastSet.from_batches([make_forecast_batch({"c": 5, "a b": 20}, observed=[12])]), Config(), UTC
    ).splitlines()
    assert set(single) < set(batched)
    assert single[0].startswith(
        rb"decision,sensor=a\ b,standard=us-2024 pm25=12.0,threshold=35.0,today_mean="
    )
    assert b',tomorrow_index=71,tomorrow_category="Moderate",' in single[0]
    assert single[0].endswith(b" %d" % ORIGIN)


def test_an_extreme_index_is_a_number_in_the_decision_line_and_the_message():
    batch = make_forecast_batch({"a": 20_000})
    (message,) = decode_messages(batch)
    index = message["tomorrow"]["index"]
    assert message["index"][-1] == index > 20_000
    assert b",tomorrow_index=%d," % index in encode_forecast_lines(
        ForecastSet.from_batches([batch]), Config(), UTC
    )


def test_discovery_uses_the_micro_sign_and_no_state_class_for_forecasts():
    payload = encode_discovery_message("roof", Config(), "pi")
    assert b'"\xc2\xb5g/m\xc2\xb3"' in payload
    assert "\u03bc".encode() not in payload
    entities = json.loads(payload)["components"]
    assert {key for key in entities if "state_class" in entities[key]} == {
        "pm25",
        "index",
        "overall",
        "present_index",
    }
    assert all(("expire_after" in entity) != ("state_topic" in entity) for entity in entities.values())


def test_discovery_uses_the_configured_leads():
    entities = json.loads(
        encode_discovery_message("roof", parse_config(answers={"leads": [1, 6, 24]}), "pi")
    )["components"]
    assert "in_3h" not in entities
    assert "p50[2]" in entities["in_24h"]["value_template"]


def test_device_identifiers_are_unique_per_sensor_and_site():
    topics = {
        format_discovery_topic(name, Config(prefix=prefix))
        for name in ("a b", "a_b", "a/b")
        for prefix in "xy"
    }
    assert len(topics) == 6
    assert all(topic.split("/")[2].replace("_", "").isalnum() and topic.count("/") == 3 for topic in topics)
