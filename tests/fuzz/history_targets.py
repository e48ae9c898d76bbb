"""Fuzz targets for the history parsers. A UserError is correct; any other exception is a bug."""

import tempfile
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from textwrap import dedent

import numpy as np

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.quantities import POLLUTANTS, QUANTITIES
from hazecast_edge.data.units import get_conversion
from hazecast_edge.ingest.backfill.csv_reader import HourlyCsvReader
from hazecast_edge.ingest.backfill.delimited_text import (
    AmbiguousNumberError,
    detect_decimal_marks,
    parse_number,
)
from hazecast_trainer.readers import read_history
from hazecast_trainer.readers.timestamps.formats import (
    UNPARSED,
    is_epoch_number,
    is_timestamp,
    match_timestamp,
    parse_date,
)
from hazecast_trainer.readers.timestamps.parser import DATE_ORDERS
from tests.trainer.readers.test_layouts import LAYOUTS

HOURLY = 'time;sensor;pm25;Temp (F)\n2024-03-13T09:00+01:00;\'=a;1.010,5;50\n2024-03-13 10:00;"b";-;\n'


def make_file_target(read_file):
    directory = tempfile.TemporaryDirectory()

    def fuzz_input(data):
        (path := Path(directory.name) / "data.csv").write_bytes(data)
        try:
            read_file(path)
        except UserError as error:
            raise BadMessageError from error

    return fuzz_input


def make_table_target():
    def read_file(path):
        hours = read_history([path], Config(timezone="Europe/Warsaw")).raw
        assert np.isfinite(hours.get_column("pm25")).any()
        assert np.isfinite(hours.select_quantities(sorted(POLLUTANTS)).values).any(axis=(1, 2)).all()
        for name in hours.quantities:
            values, limits = hours.get_column(name), QUANTITIES[name]
            assert not ((values < limits.low) | (values > limits.high)).any()

    return make_file_target(read_file), [
        HOURLY.encode(),
        *(dedent(text).encode() for *_, text in LAYOUTS.values()),
    ]


def make_hourly_target():
    return make_file_target(lambda path: list(HourlyCsvReader(path, QUANTITIES, UTC))), [HOURLY.encode()]


def make_cell_target():
    def fuzz_input(data):
        text = data.decode(errors="backslashreplace")
        if label := parse_label(text):
            get_conversion(label.quantity, label.unit)
        if is_timestamp(text):
            assert all(
                parse_date(match_timestamp(text)["date"], order) % 86_400 in (0, UNPARSED % 86_400)
                for order in DATE_ORDERS
            )
        is_epoch_number(text)
        with suppress(ValueError, AmbiguousNumberError):
            assert isinstance(parse_number(text, detect_decimal_marks([text])), float)

    return fuzz_input, [
        b"PM2.5 (ug/m3) B",
        b"Wed, 13 Mar 2024 2:05:00 PM +01:00",
        b"13/03/24",
        b"(1.234,5)",
        b"1e9",
    ]


HISTORY_TARGETS = {"table": make_table_target, "hourly": make_hourly_target, "cells": make_cell_target}
