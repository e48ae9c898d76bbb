"""From coordinates to an explained forecast, with a real agent and broker and a fake Open-Meteo server."""

import numpy as np

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY
from tests.support.agents import connect_mqtt, receive_message, send_reading
from tests.support.commands import hazecast_edge
from tests.support.open_meteo import FakeOpenMeteo
from tests.support.sites import Site, get_current_hour


def test_coordinates_and_imported_history_give_a_learned_forecast_at_once(tmp_path, mosquitto):
    hour, values = get_current_hour(), np.random.default_rng(0).uniform(10, 20, (1, 120 * 24, 1))
    write_hourly_csv(tmp_path / "history.csv", [HourlyTable(hour - 120 * DAY, ("roof",), ("pm25",), values)])
    hazecast_edge("import", tmp_path / "history.csv", "--state", tmp_path / "state")
    with FakeOpenMeteo() as server, connect_mqtt(mosquitto.url) as client:
        config = f'[outlook]\nlatitude = 52.2\nlongitude = 21\nserver = "{server.url}"\n'
        with Site(tmp_path, mosquitto, config) as site:
            site.wait_until(lambda: site.read_log().count("days of past weather") == 2)
            client.subscribe("hazecast/forecasts/roof")
            send_reading(client, "roof", None, pm25=15)
            assert receive_message(client, lambda message: message["provisional"])["outlook_issued"]
            site.stop()
            weather = site.get_status()["weather"]
            site.start()
            hours = site.get("api/sensor", name="roof")["hours"]
            site.wait_until(lambda: len(server.queries) >= 6)
    assert weather["in_use"]
    assert weather["learned_days"] >= 118
    assert set(hours["wind_speed"]) - {None} == {5}
    assert sum("past_days" in query or "start_date" in query for query in server.queries) == 2
