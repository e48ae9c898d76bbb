"""Loading of `Config` from a TOML file and command-line options. Every error names its key."""

import difflib
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import STARTER, Config

MAX_CONFIG_BYTES = 10_000_000

# Keyed by a pattern that matches tomllib's error message.
_TOML_REMEDIES = {
    "overwrite|twice": "Give each key and heading once.",
    "declaration": 'A name with spaces or symbols needs quotes, as in [sensors."Back room"].',
    "hex|Unescaped": "Text with a backslash needs single quotes.",
    "Invalid|Expected": 'Text needs quotes, as in key = "value", and true and false are lower case.',
}
# Keyed by Unicode category.
_LOOK_ALIKE_REMEDIES = {
    "Zs": "Replace it with an ordinary space.",
    "Cf": "It is invisible; retype the line.",
    "Pd": "Replace it with -.",
    **dict.fromkeys(("Pi", "Pf"), "Replace it with a straight quote."),
}


def load_config(file: Path | None = None, *, allow_wildcard: bool = False, **options: Any) -> Config:
    """Return the configuration in `file`, overridden by `options`. Raise UserError if it is invalid.

    `broker__url=...` sets `[broker] url`. An option that is None or an empty tuple is ignored.
    With `allow_wildcard`, the prefix may end in `#`, to cover several sites.
    """
    directory = file.resolve().parent if file else Path.cwd()
    settings = _read_toml(file) if file else {}
    if isinstance(settings.get("model"), str) and settings["model"] != STARTER:
        settings["model"] = str(_resolve_path(directory, settings["model"]))
    for option_name, value in options.items():
        if value not in (None, ()):
            section, _, key = option_name.rpartition("__")
            table = settings.setdefault(section, {}) if section else settings
            if isinstance(table, dict):
                table[key] = _serialize_option(value)
    try:
        config = parse_settings(settings, directory)
        if config.has_wildcard and not allow_wildcard:
            raise ValueError(
                f"prefix {config.prefix!r} must be a topic without wildcards, such as town/north"
            )
    except ValueError as error:
        raise UserError(f"{file or 'Options'}: {error}") from None
    return config


def parse_settings(settings: dict[str, Any], directory: Path = Path()) -> Config:
    """Return the configuration in the TOML `settings`, with paths under `directory`. Raise ValueError."""
    return _ConfigParser(directory).parse_config(settings)


def _serialize_option(value: object) -> object:
    """Return `value` as TOML data. A path option is relative to the working directory, not to the file."""
    if isinstance(value, tuple):
        return [_serialize_option(item) for item in value]
    return str(value.absolute()) if isinstance(value, Path) else value


def _read_toml(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(f"{file} is over {MAX_CONFIG_BYTES // 10**6} MB, too large for a configuration.")
    return parse_toml(file.read_bytes(), str(file))


def parse_toml(data: bytes, name: str) -> dict[str, Any]:
    """Return the settings in `data`. Raise UserError, which calls the file `name`."""
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{name} is not valid TOML: {error}. {_find_remedy(error)}".strip()) from None


def _find_remedy(error: Exception) -> str:
    """Name a look-alike character from a web page or word processor, or else match tomllib's message."""
    if isinstance(error, tomllib.TOMLDecodeError):
        character = error.doc[error.pos : error.pos + 1]
        if character > "\x7f" and unicodedata.category(character) in _LOOK_ALIKE_REMEDIES:
            name, remedy = (
                unicodedata.name(character, ""),
                _LOOK_ALIKE_REMEDIES[unicodedata.category(character)],
            )
            return f"The character there is U+{ord(character):04X} ({name.lower()}). {remedy}"
    return next((remedy for pattern, remedy in _TOML_REMEDIES.items() if re.search(pattern, str(error))), "")


def _resolve_path(directory: Path, path: str) -> Path:
    return directory / os.path.expanduser(path)  # noqa: PTH111 - pathlib raises for an unknown ~user


class _ConfigParser:
    """Converts TOML data to sections, guided by their type annotations. Raises ValueError."""

    def __init__(self, directory: Path) -> None:
        self._root_type, self._directory = inspect.type_info(Config), directory

    def parse_config(self, settings: dict[str, Any]) -> Config:
        config: Config = self._parse_value(settings, self._root_type, "")
        return config

    def _parse_value(self, value: Any, value_type: inspect.Type, key: str) -> Any:
        """Also accept one name in place of a list, and an integer in place of a string (a device id)."""
        accepted = _get_union_members(value_type)
        if isinstance(value, dict):
            if struct_type := accepted.get(inspect.StructType):
                return self._parse_section(value, struct_type, key)
            if dict_type := accepted.get(inspect.DictType):
                return {
                    name: self._parse_value(item, dict_type.value_type, f"{key}.{name}")
                    for name, item in value.items()
                }
            if accepted.keys() == {inspect.VarTupleType}:
                raise ValueError(f"{key} is a list: start each entry with double brackets, [[{key}]].")
        elif type(value) is int and inspect.StrType in accepted:
            return str(value)
        elif (tuple_type := accepted.get(inspect.VarTupleType)) and isinstance(value, list):
            return [
                self._parse_value(item, tuple_type.item_type, f"{key}[{index}]")
                for index, item in enumerate(value)
            ]
        elif tuple_type and isinstance(value, str | int) and _is_name_list(accepted):
            return [self._parse_value(value, tuple_type.item_type, key)]
        elif inspect.CustomType in accepted and isinstance(value, str):
            return _resolve_path(self._directory, value)
        return value

    def _parse_section(self, table: dict[str, Any], section: inspect.StructType, key: str) -> msgspec.Struct:
        field_types, fields = _get_field_types(section), {}
        for name, value in table.items():
            field_key = f"{key}.{name}".lstrip(".")
            if name not in field_types:
                raise ValueError(f"unknown key {field_key}. {self._suggest_key(name, [*field_types])}")
            fields[name] = self._parse_value(value, field_types[name], field_key)
        try:
            return msgspec.convert(fields, section.cls)
        except msgspec.ValidationError as error:
            reason, _, field_path = str(error).partition(" - at `$")
            key = (key + field_path.rstrip("`")).lstrip(".")
            raise ValueError(f"{key}: {reason}" if key else reason) from None

    def _suggest_key(self, name: str, valid_keys: list[str]) -> str:
        if f"{name}_file" in valid_keys:
            return f"Put its value in a separate file, and set {name}_file."
        listing = f"The keys here are {', '.join(valid_keys)}."
        if location := _locate_key(name, self._root_type, ""):
            return f"There is one {location}. {listing}"
        close_matches = difflib.get_close_matches(name.lower(), valid_keys, 1)
        return f"Did you mean {close_matches[0]}?" if close_matches else listing


def _get_union_members(value_type: inspect.Type) -> dict[type, Any]:
    members = value_type.types if isinstance(value_type, inspect.UnionType) else (value_type,)
    return {type(member): member for member in members}


def _is_name_list(accepted: dict[type, Any]) -> bool:
    """Exclude lists of integers, for which a scalar is ambiguous: `leads = 24` could mean the first 24."""
    return inspect.StrType not in accepted and not isinstance(
        accepted[inspect.VarTupleType].item_type, inspect.IntType
    )


def _get_field_types(value_type: inspect.Type) -> dict[str, inspect.Type]:
    section = _get_union_members(value_type).get(inspect.StructType)
    return {field.encode_name: field.type for field in section.fields} if section else {}


def _locate_key(name: str, value_type: inspect.Type, heading: str) -> str | None:
    """Describe the first section at or below `heading` that has the key `name`."""
    if name in (field_types := _get_field_types(value_type)):
        return f"under [{heading}]" if heading else "at the top of the file, before any [heading]"
    for key, field_type in field_types.items():
        if location := _locate_key(name, field_type, f"{heading}.{key}".lstrip(".")):
            return location
    return None
