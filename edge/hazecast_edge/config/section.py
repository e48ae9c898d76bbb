"""The base class of configuration sections, and the value parsers that they share."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import cast

import msgspec

from hazecast_edge.common.errors import UserError


class Section(msgspec.Struct, forbid_unknown_fields=True):
    """A TOML table. Field names are the TOML keys.

    The loader resolves `Path` fields relative to the file, and prefixes a ValueError from `__post_init__`
    with the table's key.
    """


def read_secret(file: Path | None, variable: str) -> str | None:
    """Return the secret in `file`, or else in the environment `variable`. Raise UserError if malformed.

    Secrets are never command-line options, which `ps` would show.
    """
    if file is None:
        secret = os.environ.get(variable, "").strip("\r\n") or None  # an environment file may use CRLF
    else:
        try:
            secret = file.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise UserError(f"Cannot read the secret in {file}: {error.strerror}.") from None
    if secret and re.search(r"[\r\n\0]", secret):  # an HTTP client's error would print the whole secret
        raise UserError(f"{file or variable} should contain only the secret, as one line of UTF-8 text.")
    return secret


def parse_choice[T](choices: Collection[str], value: T, key: str) -> T:
    """Return the choice that matches `value`, ignoring case and punctuation. A non-string is returned as is.

    Raise ValueError, naming `key`, if none matches.
    """
    if not isinstance(value, str):
        return value
    normalized_value = _normalize_choice(value)
    choices_by_key = {_normalize_choice(choice): choice for choice in choices}
    if normalized_value in choices_by_key:
        return cast(T, choices_by_key[normalized_value])
    close_matches = difflib.get_close_matches(normalized_value, choices_by_key, 1)
    hint = f" Did you mean {choices_by_key[close_matches[0]]}?" if close_matches else ""
    raise ValueError(f"{key} cannot be {value!r}; it takes {', '.join(choices)}.{hint}")


def _normalize_choice(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
