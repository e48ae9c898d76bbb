"""The device status message, retained on `<prefix>/devices/<name>/status`. Field names are JSON keys."""

from typing import Annotated, Literal

import msgspec

from hazecast_edge.updates.signatures import Hex256

MAX_NAMED_SENSORS = 10  # in `broken_sensors`; `broken` counts all of them
REVERTED = "back to"  # starts the reason of a return that the release itself caused

Outcome = Literal["accepted", "refused", "waiting", "returned"]
UnixTime = Annotated[int, msgspec.Meta(ge=0, le=10**11)]


class Verdict(msgspec.Struct, frozen=True):
    """The result of the device's most recent update decision."""

    time: UnixTime
    outcome: Outcome
    reason: str
    sequence: int | None = None  # of the release, if its manifest could be parsed

    @property
    def is_rejection(self) -> bool:
        """Whether the device found the release at fault, before or after it switched."""
        return self.outcome == "refused" or (self.outcome == "returned" and self.reason.startswith(REVERTED))


class LiveSkill(msgspec.Struct, frozen=True):
    """Online scores, averaged over all sensors and leads. Errors are in µg/m³."""

    mae: float
    persistence_mae: float
    coverage: float


class ConfigReport(msgspec.Struct, frozen=True):
    """The remote configuration in force, and the last decision on one."""

    sha256: Hex256 | None  # None while only the local file applies
    sequence: int  # the highest received under a trusted key
    verdict: Verdict | None


class StatusReport(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    time: UnixTime
    software: str
    model_sha256: Hex256
    trained_until: UnixTime | None
    sequence: int  # the highest received under a trusted key
    keys: tuple[Hex256, ...]  # all trusted keys
    owners: tuple[Hex256, ...]  # the trusted keys that may sign key lists
    backlog: int  # rows not yet written to InfluxDB
    skill: LiveSkill | None
    sensors: int
    broken: int
    broken_sensors: dict[str, str]  # health by sensor name
    verdict: Verdict | None  # on a model or a key list
    config: ConfigReport | msgspec.UnsetType = msgspec.UNSET  # absent in 0.1.0, and with updates off
    has_outlook: bool | msgspec.UnsetType = msgspec.UNSET  # whether the newest forecast used weather
