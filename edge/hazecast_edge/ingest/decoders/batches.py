"""Splitting of a JSON message that holds several readings into one record per reading."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH
from hazecast_edge.ingest.decoders.identity import is_identity_path
from hazecast_edge.ingest.decoders.path_roles import DEVICE_SLOT, RoleResolver
from hazecast_edge.ingest.decoders.reading_time import TimeSelector, is_epoch_or_date
from hazecast_edge.ingest.decoders.records import (
    MAX_NESTING,
    MAX_PATHS,
    Record,
    TooManyPathsError,
    flatten_json,
)

_MAX_BATCH_DEPTH = 2  # a list of devices, each with a list of readings
_MAX_COPIED_VALUES = 500_000  # the envelope's values are copied to every record of a batch


class _Candidate(NamedTuple):
    """A possible batch."""

    parent: dict[str, Any]
    keys: list[str]  # that hold it in `parent`
    path: str
    elements: list[dict[str, Any]]


class BatchSplitter:
    """Finds lists whose elements have a quantity and their own time or device.

    An element's paths have `*` in place of its index. Any other list keeps its indices.
    """

    def __init__(self, resolver: RoleResolver, times: TimeSelector) -> None:
        self._resolver, self._times = resolver, times

    def split_objects(self, nodes: list[dict[str, Any]]) -> list[Record]:
        """Return the records of a message's JSON objects, from which the batches are removed in place."""
        if len(nodes) == 1 and not _may_hold_batch(nodes[0], 0):
            return [flatten_json(nodes[0])]
        seen_paths: set[str] = set()
        return [record for node in nodes for record in self._split_object(node, "", 0, seen_paths)]

    def _split_object(
        self, node: dict[str, Any], prefix: str, depth: int, seen_paths: set[str]
    ) -> list[Record]:
        """Return the records of each batch in `node`, then that of the rest."""
        batch: list[Record] = []
        candidates = list(self._find_candidates(node, prefix)) if depth < _MAX_BATCH_DEPTH else ()
        for parent, keys, path, elements in candidates:
            element_prefix = f"{path}*/"
            records = [
                record
                for element in elements
                for record in self._split_object(element, element_prefix, depth + 1, seen_paths)
            ]
            if any(self._is_reading(record, element_prefix) for record in records):
                batch += records
                for key in keys:
                    parent.pop(key, None)
        envelope = flatten_json(node, prefix)
        # Classifying a new path is slow, so refuse first. A list that is no batch is counted twice.
        seen_paths.update(envelope)
        if len(seen_paths) > 2 * MAX_PATHS:
            raise TooManyPathsError
        if not batch:
            return [envelope]
        shared = {path: value for path, value in envelope.items() if not self._resolver.is_quantity(path)}
        if len(shared) * len(batch) > _MAX_COPIED_VALUES:
            raise BadMessageError(f"the batch has over {_MAX_COPIED_VALUES} values; send smaller batches")
        return [*(shared | record for record in batch), envelope]

    def _find_candidates(self, node: dict[str, Any], prefix: str) -> Iterator[_Candidate]:
        if prefix.count("/") > MAX_NESTING or len(prefix) > MAX_LABEL_LENGTH:
            return
        if node and all(type(value) is dict and is_epoch_or_date(key) for key, value in node.items()):
            yield _Candidate(node, [*node], prefix, [{"time": key} | value for key, value in node.items()])
            return
        lists = {}
        for key, value in node.items():
            if type(value) is dict:
                yield from self._find_candidates(value, f"{prefix}{key}/")
            elif type(value) is list and value and not self._resolver.has_indexed_field(f"{prefix}{key}/"):
                lists[key] = value
        if lists:
            yield from self._find_list_candidates(node, prefix, lists)

    def _find_list_candidates(
        self, node: dict[str, Any], prefix: str, lists: dict[str, list[Any]]
    ) -> Iterator[_Candidate]:
        """Yield lists of objects, of rows under a header, of (time, value) pairs, and parallel arrays."""
        header = next((lists[key] for key in ("columns", "fields", "header") if key in lists), ())
        names = header if header and all(type(name) is str for name in header) else ("time", "value")
        columns = {}
        for key, items in lists.items():
            if all(type(item) is dict for item in items):
                yield _Candidate(node, [key], f"{prefix}{key}/", items)
            elif all(type(item) is list and len(item) == len(names) for item in items):
                yield _Candidate(node, [key], f"{prefix}{key}/", _name_rows(names, items))
            else:
                columns[key] = items
        for key, times in columns.items():
            if is_epoch_or_date(times[0]) and self._times.is_time(f"*/{key}"):
                keys = [key for key, column in columns.items() if len(column) == len(times)]
                rows = zip(*(columns[key] for key in keys), strict=True)
                yield _Candidate(node, keys, prefix, _name_rows(keys, rows))
                return

    def _is_reading(self, record: Record, prefix: str) -> bool:
        """Return whether `record` has a quantity, and a time or device of its own."""
        return any(map(self._resolver.is_quantity, record)) and any(
            (self._times.is_time(path) and is_epoch_or_date(value))
            or is_identity_path(path.removeprefix(prefix))
            or any(role.slot == DEVICE_SLOT for role in self._resolver.get_roles(path))
            for path, value in record.items()
        )


def _may_hold_batch(node: dict[str, Any], depth: int) -> bool:
    """Return False if `node` has no list, and no object under a key that could be a time."""
    for key, value in node.items():
        if type(value) is list or (
            type(value) is dict
            and (key[:1].isdigit() or depth > MAX_NESTING or _may_hold_batch(value, depth + 1))
        ):
            return True
    return False


def _name_rows(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in rows]
