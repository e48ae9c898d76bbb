"""A cache for what follows from a record's paths alone, since a source repeats them in every message."""

from collections.abc import Callable

_MAX_ENTRIES = 256
_MAX_KEY_LENGTH = 10_000  # characters in all paths


class PathCache[T](dict[tuple[str, ...], T]):
    """`cache[tuple(record)]` is the result of `compute` for those paths. Its memory is bounded."""

    def __init__(self, compute: Callable[[tuple[str, ...]], T]) -> None:
        self._compute = compute

    def __missing__(self, paths: tuple[str, ...]) -> T:
        result = self._compute(paths)
        if len(paths) + sum(map(len, paths)) <= _MAX_KEY_LENGTH:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[paths] = result
        return result


def create_path_filter(predicate: Callable[[str], object]) -> PathCache[list[str]]:
    """Return a cache of the paths that satisfy `predicate`."""
    return PathCache(lambda paths: list(filter(predicate, paths)))
