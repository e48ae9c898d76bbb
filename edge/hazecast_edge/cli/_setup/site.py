"""The steps of `setup` for the whole site: time zone, index standard, page and weather."""

import socket
from functools import partial

import click

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.cli._setup.document import ConfigDocument
from hazecast_edge.cli._setup.prompts import Prompter, parse_coordinates
from hazecast_edge.config.section import parse_choice
from hazecast_edge.config.services import MET_NORWAY, AnswersConfig
from hazecast_edge.config.web import WebConfig
from hazecast_edge.data.times import parse_zone
from hazecast_edge.ingest.discovery.proposal import get_system_zone_name
from hazecast_edge.storage.state import read_offset_and_sensors

# Keyed by prefixes of time zone names. The first match applies.
_STANDARDS_BY_ZONE = {
    ("Europe/London", "Europe/Belfast", "GB"): "uk",
    ("Europe/", "Atlantic/Canary", "Atlantic/Madeira", "Atlantic/Azores", "Asia/Nicosia"): "eu-2024",
    ("Asia/Shanghai", "Asia/Urumqi", "Asia/Chongqing", "Asia/Harbin", "PRC"): "cn-2026",
    ("Asia/Kolkata", "Asia/Calcutta"): "in",
}


def is_new_site(document: ConfigDocument) -> bool:
    """Return whether the site is unused. In a used one, a default that is in effect must stay so."""
    # A state alone proves no use: the installer starts the agent even if `setup` was skipped or aborted.
    _, sensor_names = read_offset_and_sensors(document.parse_config().state)
    return not sensor_names and document.settings.keys().isdisjoint(("broker", "sources", "sensors"))


def configure_new_site(document: ConfigDocument, prompter: Prompter) -> None:
    """Set the time zone, the index standard and the page's address, where the file does not."""
    config = document.parse_config()
    if not (zone_name := config.timezone):
        zone_name = prompter.ask_value("The site's time zone", get_system_zone_name(), _validate_zone_name)
        document.add_key("timezone", zone_name)
    if "standard" not in document.settings.get("answers", {}):
        click.echo("The air quality indices are:")
        for key, item in STANDARDS.items():
            click.echo(f"  {key:<8} {item.title}")
        parse = partial(parse_choice, STANDARDS, key="The index")
        standard = prompter.ask_value("Which index?", propose_standard(zone_name), parse)
        document.update_section("answers", {"standard": standard})
        click.echo(f"The index is {standard}, and the time zone is {zone_name}.")
    question = "Show the page, which has no login, to other computers on your network?"
    if not config.web.listen and prompter.ask_confirmation(question, False):
        _, port = config.web.parse_address() or ("", 0)
        document.update_section("web", {"listen": f"0.0.0.0:{port}"})


def propose_standard(zone_name: str) -> str:
    matches = (name for prefixes, name in _STANDARDS_BY_ZONE.items() if zone_name.startswith(prefixes))
    return next(matches, AnswersConfig().standard)


def _validate_zone_name(text: str) -> str:
    zone = parse_zone(text)
    return getattr(zone, "key", None) or text


def configure_weather(
    document: ConfigDocument, prompter: Prompter, coordinates: tuple[float, float] | None, server: str | None
) -> None:
    """Set `coordinates`, or ask for them if the site has no outlook. This contacts no server."""
    outlook = document.parse_config().outlook
    provider = "MET Norway" if outlook and outlook.provider == MET_NORWAY else "Open-Meteo"
    recipient = server or (outlook and outlook.server) or provider
    if coordinates or not outlook:
        click.echo(
            "A weather forecast improves the later days. With a location, Hazecast sends its coordinates,\n"
            f"now and a few times a day, to {recipient}, which also sees your IP address, but no readings.\n"
            "Two decimals, about 1 km, are enough. Open-Meteo's free service is for non-commercial use."
        )
    if not (coordinates or outlook):
        coordinates = prompter.ask_value("Latitude, longitude (Enter for no weather)", "", parse_coordinates)
    if coordinates:
        document.update_section("outlook", {"latitude": coordinates[0], "longitude": coordinates[1]})
        click.echo(f"The location is latitude {coordinates[0]:g}, longitude {coordinates[1]:g}.")
    elif not outlook:
        click.echo("No location was given, so no weather service is contacted.")
        return
    if server:
        document.update_section("outlook", {"server": server})


def format_page_url(web: WebConfig) -> str | None:
    """Return the URL at which a browser reaches the page, or None if the page is off."""
    if not (address := web.parse_address()):
        return None
    host, port = address
    if host in ("0.0.0.0", "::"):
        host = f"{socket.gethostname().partition('.')[0]}.local"
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
