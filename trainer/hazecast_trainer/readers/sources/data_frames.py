"""Open Polars and pandas data frames as sheets."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.ingest.backfill.delimited_text import normalize_text
from hazecast_trainer.readers.sources.headers import deduplicate_headers
from hazecast_trainer.readers.sources.sheets import Sheet, create_open_error

_BATCH_ROWS = 250_000
_UNSUPPORTED_DTYPES = (pl.Binary, pl.Object)


def open_data_frame(name: str, frame: Any) -> Sheet:
    """Return a sheet of the scalar columns of `frame`, a pandas frame or an eager or lazy Polars frame."""
    lazy = (frame if isinstance(frame, pl.DataFrame | pl.LazyFrame) else _convert_pandas_frame(frame)).lazy()
    with _translate_polars_errors(name):
        lazy = lazy.with_columns(pl.selectors.duration().dt.to_string())
        schema = lazy.collect_schema()
        indices = [
            index
            for index, dtype in enumerate(schema.dtypes())
            if not (dtype.is_nested() or dtype in _UNSUPPORTED_DTYPES)
        ]
        headers = deduplicate_headers([normalize_text(schema.names()[index]) for index in indices])
        columns = {
            header: pl.nth(index).alias(header) for index, header in zip(indices, headers, strict=True)
        }
        sample = lazy.head(_BATCH_ROWS).select(columns.values()).collect()

    def read_remainder(requested: list[str], _numeric_headers: Collection[str]) -> Iterator[pl.DataFrame]:
        with _translate_polars_errors(name):
            remainder = lazy.select(columns[header] for header in requested).slice(_BATCH_ROWS)
            yield from remainder.collect_batches(chunk_size=_BATCH_ROWS)

    return Sheet(name, sample, read_remainder=read_remainder if len(sample) == _BATCH_ROWS else None)


@contextmanager
def _translate_polars_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise create_open_error(name, error) from None


def _convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert column by column, because `pl.from_pandas` requires pyarrow."""
    if not hasattr(frame, "reset_index"):
        raise UserError(
            f"Cannot read a {type(frame).__name__}. Give a path, or a Polars or pandas data frame."
        )
    frame = frame.reset_index(allow_duplicates=True)
    headers = deduplicate_headers([*map(str, frame.columns)])
    return pl.DataFrame(
        [
            _convert_pandas_series(cells).alias(header)
            for header, (_, cells) in zip(headers, frame.items(), strict=True)
        ]
    )


def _convert_pandas_series(cells: Any) -> pl.Series:
    zone = getattr(cells.dtype, "tz", None)
    if cells.dtype.kind in "iuf":
        return pl.Series(cells.to_numpy(float if cells.hasnans else None), nan_to_null=True)
    if cells.dtype.kind == "M" and zone is None:
        return pl.Series(cells.to_numpy("datetime64[ms]"))
    if (
        hasattr(zone, "key") or str(zone) == "UTC"
    ):  # Polars has only named zones, so fixed offsets become text
        utc = _convert_pandas_series(cells.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        return utc.dt.convert_time_zone(str(zone))
    return pl.Series(cells.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)
