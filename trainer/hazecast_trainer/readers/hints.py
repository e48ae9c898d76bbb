"""User options that resolve what a file leaves ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from hazecast_edge.common.errors import UserError

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Hints:
    """Reader options. Each field is the command-line option of the same name."""

    columns: Sequence[str] = ()  # each is QUANTITY=HEADER[:UNIT]
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    stamps: Literal["start", "end"] | None = None
    sensor: str | None = None
    only: Sequence[str] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        choices = {"date_order": get_args(DateOrder), "decimal": (".", ","), "stamps": ("start", "end")}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise UserError(f"{name} is {value!r}, but must be {' or '.join(map(repr, allowed))}.")


NO_HINTS = Hints()
