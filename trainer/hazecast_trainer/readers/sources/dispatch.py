"""Select the reader for a source: a data frame, a server, an agent's state or files."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.ingest.backfill.delimited_text import open_text
from hazecast_edge.storage import database
from hazecast_trainer.readers.sources.csv_blocks import iter_text_sheets
from hazecast_trainer.readers.sources.data_frames import open_data_frame
from hazecast_trainer.readers.sources.files import iter_file_sheets, list_table_files
from hazecast_trainer.readers.sources.log_lines import read_messages
from hazecast_trainer.readers.sources.sheets import Sheet

# A path, a server's address, or a Polars or pandas data frame.
type Source = str | os.PathLike[str] | Any


def get_source_name(source: Source) -> str:
    """Return how messages refer to `source`."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "data frame"


def is_stored_history(source: Source) -> bool:
    """Return whether `source` is a server or an agent's state, rather than files or a data frame."""
    name = get_source_name(source)
    return "://" in name or (Path(name) / database.DATABASE_FILE).is_file()


def iter_sheets(
    source: Source, config: Config, encoding: str, decode_messages: bool = False
) -> Iterator[Sheet]:
    """Yield the sheets of `source`. Consume each sheet before advancing, which may close its file.

    With `decode_messages`, JSON is decoded as sensor payloads. Otherwise its keys are the columns.
    """
    # `servers` and `message_logs` are imported lazily, so that reading a table does not load them.
    if not isinstance(source, str | os.PathLike):
        yield open_data_frame(get_source_name(source), source)
    elif isinstance(source, str) and "://" in source:
        from hazecast_trainer.readers.sources.servers import read_server

        yield read_server(source, config)
    elif (Path(source) / database.DATABASE_FILE).is_file():
        from hazecast_trainer.readers.sources.servers import read_agent_state

        yield read_agent_state(Path(source))
    else:
        read_text = partial(_iter_text_sheets, encoding, config if decode_messages else None)
        for path in list_table_files(Path(source).expanduser()):
            yield from iter_file_sheets(path, read_text)


def _iter_text_sheets(
    encoding: str, decoder_config: Config | None, file: IO[bytes], name: str
) -> Iterator[Sheet]:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"Unknown --encoding {encoding!r}. Give one such as cp1252 or utf-16.") from None
    with open_text(file, name, encoding) as text:
        if (messages := read_messages(name, text)) is None:
            yield from iter_text_sheets(name, text)
            return
        from hazecast_trainer.readers.sources.message_logs import iter_decoded_sheets, iter_flat_sheets

        yield from (
            iter_decoded_sheets(name, messages, decoder_config)
            if decoder_config
            else iter_flat_sheets(name, messages)
        )
