"""Moves a trial run's configuration and state to the service. deploy/install.sh runs this module.

Usage: python -m hazecast_edge.cli._setup.adoption TRIAL_CONFIG SERVICE_CONFIG SERVICE_STATE
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hazecast_edge.cli._setup.document import ConfigDocument, KeyPath
from hazecast_edge.common.atomic_file import sync_path
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import STARTER
from hazecast_edge.storage.database import DATABASE_FILE, is_locked, lock_directory

_FILES_DIRECTORY = "adopted"  # beside the service's configuration; the installer sets its group


def adopt_trial(trial_config: Path, service_config: Path, service_state: Path) -> Iterator[str]:
    """Copy the configuration, the files that it names and its state. Yield a message for each step."""
    document = ConfigDocument(trial_config)
    trial_state = document.parse_config().state
    if is_locked(trial_state):
        raise UserError(f"The trial agent is still running on {trial_state}. Stop it first.")
    if "state" in document.settings:
        document.delete_key("state")
    _copy_named_files(document, service_config.parent)
    if (service_state / DATABASE_FILE).exists():
        yield f"Kept the service's state in {service_state}, and left the trial's alone."
    elif not (trial_state / DATABASE_FILE).exists():
        yield f"Found no trial state in {trial_state}."
    else:
        retired_state = _move_state(trial_state, service_state)
        yield f"Adopted the trial's state. Its old copy, {retired_state}, can be deleted."
    document.save(service_config)  # last, because the installer adopts only while this file is absent
    yield f"Adopted {trial_config} as {service_config}."


def _copy_named_files(document: ConfigDocument, config_directory: Path) -> None:
    """Copy each file that `document` names, since the service cannot see home directories."""
    directory = config_directory / _FILES_DIRECTORY
    for index, (key_path, name) in enumerate(list(_iter_file_settings(document.settings, ())), 1):
        source = document.path.resolve().parent / Path(name).expanduser()
        directory.mkdir(mode=0o700, exist_ok=True)
        target = directory / f"{index}-{source.name}"  # files in different directories may share a name
        shutil.copyfile(source, target)
        target.chmod(0o600)
        document.set_value(key_path, str(target.relative_to(config_directory)))


def _iter_file_settings(value: object, key_path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_file_settings(item, (*key_path, key))
    elif isinstance(value, str) and (
        str(key_path[-1]).endswith("_file")
        or key_path[:2] == ("updates", "trust")
        or (key_path == ("model",) and value != STARTER)
    ):
        yield key_path, value


def _move_state(trial_state: Path, service_state: Path) -> Path:
    """Copy the state, then rename the original: two agents with one MQTT session id disconnect each other."""
    service_state.parent.mkdir(parents=True, exist_ok=True)
    with lock_directory(trial_state), tempfile.TemporaryDirectory(dir=service_state.parent) as temporary:
        copy = shutil.copytree(trial_state, Path(temporary, "state"))
        for path in (*copy.rglob("*"), copy):
            sync_path(path)
        copy.rename(service_state)
        sync_path(service_state.parent)
        return trial_state.rename(f"{trial_state}.adopted-{time.strftime('%Y%m%d-%H%M%S')}")


if __name__ == "__main__":
    try:
        for message in adopt_trial(*map(Path, sys.argv[1:])):
            print(message)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
