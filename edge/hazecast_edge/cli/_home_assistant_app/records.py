"""What the app remembers between starts, besides the agent's state."""

from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from hazecast_edge.cli._home_assistant_app.selection import Sensor
from hazecast_edge.common.atomic_file import write_durably
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.sensor_names import MAX_NAME_LENGTH, get_name_error


class SensorRecord(msgspec.Struct):
    entity_id: str  # of its PM2.5
    is_indoor: bool
    imported_until: dict[str, int] = {}  # epoch seconds, by entity id


class AppRecords(msgspec.Struct):
    """A stored format: a new field needs a default."""

    sensors: dict[str, SensorRecord] = {}  # by name, including retired sensors, whose history stays
    notification: str = ""  # the last one sent

    def assign_names(self, sensors: Iterable[Sensor], existing_ids: Collection[str]) -> dict[str, Sensor]:
        """Record `sensors`, and return them by name. The state stores history by name, so none changes.

        A name whose entity is not in `existing_ids` is reused, which keeps the history of a renamed entity.
        """
        names_by_id = {record.entity_id: name for name, record in self.sensors.items()}
        sensors_by_name = {}
        for sensor in sensors:
            if not (name := names_by_id.get(sensor.entity_id)):
                name = sensor.proposed_name.strip()
                is_taken = name in self.sensors and self.sensors[name].entity_id in existing_ids
                if is_taken or get_name_error(name):
                    name = sensor.entity_id[-MAX_NAME_LENGTH:]
                self.sensors[name] = SensorRecord(sensor.entity_id, sensor.is_indoor)
            self.sensors[name].is_indoor, sensors_by_name[name] = sensor.is_indoor, sensor
        return sensors_by_name

    def save(self, path: Path) -> None:
        """Write to `path`, unless it is up to date."""
        data = msgspec.json.encode(self)
        if not path.exists() or path.read_bytes() != data:
            write_durably(path, data)


def load_records(path: Path) -> AppRecords:
    try:
        return msgspec.json.decode(path.read_bytes(), type=AppRecords) if path.exists() else AppRecords()
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged ({error}). Restore the app from a backup.") from None
