"""Finds the `[sensors.NAME]` sections that apply to no sensor, which are usually misspelt."""

from collections.abc import Sequence
from difflib import get_close_matches

from hazecast_edge.config.site import Config

_MAX_SECTIONS, _MAX_CANDIDATES = 20, 1000  # bound the time that matching takes


def find_unmatched_sections(config: Config, sensor_names: Sequence[str]) -> dict[str, str | None]:
    """Return the sections that name none of `sensor_names`, each with a similar unconfigured name or None."""
    known_names = set(sensor_names)
    sections = [section for section in config.sensors if section not in known_names][:_MAX_SECTIONS]
    candidates = {
        name.casefold(): name
        for name in sensor_names[-_MAX_CANDIDATES:]
        if name not in config.sensors and name not in config.placements
    }

    def find_similar_name(section: str) -> str | None:
        spellings = [device.id for device in config.sensors[section].installations] + [section]
        matches = (get_close_matches(text.casefold(), candidates, 1, 0.75) for text in spellings)
        return next((candidates[match[0]] for match in matches if match), None)

    return {section: find_similar_name(section) for section in sections}


def format_unmatched_section(section: str, similar_name: str | None) -> str:
    hint = f" Did you mean {similar_name}?" if similar_name else ""
    return f"[sensors.{section}] matches no sensor that has reported, so it has no effect.{hint}"
