"""Decides which configuration the next agent is built with, and reverts a change that fails."""

import logging
from collections.abc import Callable

from hazecast_edge.agent.identity import select_time_zone
from hazecast_edge.agent.loop import Agent
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.overlay import apply_overlay, parse_overlay
from hazecast_edge.config.site import Config
from hazecast_edge.inference.model_file import Model
from hazecast_edge.ingest.routes import build_routes
from hazecast_edge.storage.state import check_hour_grid, open_writer, read_offset_and_sensors
from hazecast_edge.updates.remote_config import read_remote_config, revert_unconfirmed_config

log = logging.getLogger(__name__)

_ALARM_SUBJECT = "reload"


def validate_config(config: Config, model: Model) -> None:
    """Raise UserError if an agent could not start with `config` and `model`. Safe in any thread."""
    build_routes(config)
    stored_offset = read_offset_and_sensors(config.state)[0]
    _, offset, source = select_time_zone(stored_offset, config, model)
    check_hour_grid(config.state, stored_offset, offset, source)


class LocalConfig:
    """The configuration from the file and the options, which `load` reads again for a reload."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load, self.current = load, load()
        self._last_good: Config | None = None  # until an agent has started with `current`
        self._error_message: str | None = None

    def reload(self, agent: Agent) -> None:
        """Have `agent` rebuilt with the edited file, or raise an alarm if it is invalid. Not thread-safe."""
        try:
            config = self._load()
            if config.state != self.current.state:
                raise UserError("`state` changes only with a restart.")
            if config.updates.trust and (remote := read_remote_config(config)):
                apply_overlay(config, parse_overlay(remote[1]))
        except (UserError, OSError) as error:
            self._record_error(error)
            agent.set_alarm(_ALARM_SUBJECT, self._error_message)
            agent.request_commit()
            return
        log.info("Reloading the configuration.")
        self._last_good, self.current, self._error_message = self._last_good or self.current, config, None
        agent.request_rebuild()

    def confirm(self, agent: Agent) -> None:
        """Record that `agent` has started all its services."""
        self._last_good = None
        agent.set_alarm(_ALARM_SUBJECT, self._error_message)

    def revert_change(self, error: Exception) -> bool:
        """Undo the unconfirmed change with which the agent raised `error`. Return False if none exists."""
        if self._last_good:
            self.current, self._last_good = self._last_good, None
            self._record_error(error)
            return True
        with open_writer(self.current.state) as state:
            if is_reverted := revert_unconfirmed_config(state.values, error):
                state.commit()
        return is_reverted

    def _record_error(self, error: Exception) -> None:
        self._error_message = (
            f"The edited configuration was not applied, so the previous one is in force. {error}"
        )
