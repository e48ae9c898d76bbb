"""Edits a configuration file without losing its settings or comments."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import tomli_w
import tomlkit
from tomlkit.exceptions import TOMLKitError

from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config, parse_settings
from hazecast_edge.config.site import Config

KeyPath = tuple[str | int, ...]  # table keys and array indices

_HEADER = "# This site's configuration. docs/configuration.md lists every key.\n"
_LEADING_COMMENT = re.compile(r"(?:(?:#.*\n)+(?:\n|\Z))?")


class ConfigDocument:
    """A TOML file in memory. Each edit is also made to the plain `settings`, which verify the edited text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._original_text = ""
        if path.exists():
            load_config(path)  # reports an invalid file with its remedy
            self._original_text = path.read_text("utf-8-sig")
        self._text = self._original_text or _HEADER
        self.settings = tomllib.loads(self._text)

    def parse_config(self) -> Config:
        """Return the edited configuration. Raise UserError if it is invalid."""
        try:
            return parse_settings(self.settings, self.path.resolve().parent)
        except ValueError as error:
            raise UserError(f"{self.path} was not changed: {error}") from None

    def update_section(self, name: str, values: Mapping[str, object]) -> None:
        """Set `values` in the top-level table `name`, which is created if missing."""

        def edit(root: Any) -> None:
            if name in root:
                root[name].update(values)
            else:
                root[name] = dict(values)

        self._apply_edit(edit, f"{self._text.rstrip()}\n\n{tomli_w.dumps({name: values})}")

    def add_key(self, key: str, value: str) -> None:
        """Add a top-level key, above any commented heading that the user may enable later."""
        line = tomli_w.dumps({key: value})
        text = _LEADING_COMMENT.sub(lambda match: match[0] + line, self._text, count=1)
        self._apply_edit(lambda root: root.update({key: value}), text)

    def set_value(self, key_path: KeyPath, value: object) -> None:
        """Set the value at `key_path`, whose parent must exist."""
        self._apply_edit(lambda root: _get_item(root, key_path[:-1]).__setitem__(key_path[-1], value))

    def delete_key(self, key: str) -> None:
        self._apply_edit(lambda root: root.pop(key))

    def extend_array(self, key_path: KeyPath, values: list[str]) -> None:
        self._apply_edit(lambda root: _get_item(root, key_path).extend(values))

    def append_source(self, table_text: str) -> None:
        """Append the `[[sources]]` table whose body is `table_text`."""
        source = tomllib.loads(table_text)
        self._apply_edit(
            lambda root: root.setdefault("sources", []).append(source),
            f"{self._text.rstrip()}\n\n[[sources]]\n{table_text}\n",
        )

    def save(self, path: Path) -> bool:
        """Write the text to `path` atomically, keeping its owner and mode. Return whether it was written."""
        self.parse_config()
        path = path.resolve()
        if path == self.path.resolve() and self._text == self._original_text:
            return False
        old_status = path.stat() if path.exists() else None
        with open_atomic(path, durable=True) as file:
            file.write(self._text.encode())
            if old_status:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old_status.st_uid, old_status.st_gid)
        return True

    def _apply_edit(self, edit: Callable[[Any], object], proposed_text: str | None = None) -> None:
        """Use `proposed_text` if it has the effect of `edit`, and otherwise let tomlkit edit in place.

        Callers propose text because tomlkit misplaces new tables among dotted keys and interleaved tables.
        """
        edit(self.settings)
        if self._accept_text(proposed_text or self._text):
            return
        with suppress(TOMLKitError):
            edit(document := tomlkit.parse(self._text))
            if self._accept_text(tomlkit.dumps(document)):
                return
        raise UserError(
            f"{self.path} was not changed, because its layout cannot be edited safely. "
            "Replace its dotted keys and inline tables with [headings], and run this again."
        )

    def _accept_text(self, text: str) -> bool:
        """Keep `text` if it parses to `settings`, and return whether it does."""
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(text) == self.settings:
                self._text = text
                return True
        return False


def _get_item(root: Any, key_path: KeyPath) -> Any:
    return reduce(getitem, key_path, root)
