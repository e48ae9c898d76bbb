"""The trusted keys: the pinned keys, modified by a log of signed key lists.

Owners, which include the pinned keys, sign releases and key lists. Publishers sign only releases.
Lists are additive and revocation is permanent, so replaying an old list has no effect.
"""

from collections.abc import Iterable
from contextlib import suppress

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.updates.signatures import (
    MAX_MESSAGE_BYTES,
    Hex256,
    Statement,
    abbreviate_hex,
    verify_statement,
)

MAX_KEY_LISTS = 100


class KeyList(Statement, frozen=True):
    KIND = "keys"
    owners: tuple[Hex256, ...] = ()
    publishers: tuple[Hex256, ...] = ()
    revoked: tuple[Hex256, ...] = ()


class Keyring:
    def __init__(self, site: str, pinned_keys: Iterable[str], key_lists: Iterable[bytes] = ()) -> None:
        self.site = site
        self.owners, self.publishers, self.revoked = set(pinned_keys), set[str](), set[str]()
        self.applied_lists: list[bytes] = []  # with the pinned keys, these rebuild the keyring
        for line in key_lists:
            with suppress(BadMessageError):
                self._apply_key_list(line)

    @property
    def trusted(self) -> set[str]:
        return self.owners | self.publishers

    def check_trusted(self, key: str) -> None:
        """Raise BadMessageError unless `key` may sign releases."""
        if key not in self.trusted:
            status = "the revoked" if key in self.revoked else "an unknown"
            raise BadMessageError(f"it is signed by {status} key {abbreviate_hex(key)}")

    def apply_key_log(self, key_log: bytes) -> None:
        """Apply the lists of `key_log` in order. Raises BadMessageError at the first invalid one.

        A list that no owner signed is skipped, because it may predate this device's pinned key.
        """
        for line in split_key_log(key_log):
            if line not in self.applied_lists:
                self._apply_key_list(line)

    def _apply_key_list(self, line: bytes) -> None:
        key, key_list = verify_statement(line, KeyList, self.site)
        if key not in self.owners:
            return
        revoked = self.revoked.union(key_list.revoked)
        owners = self.owners.union(key_list.owners) - revoked
        publishers = self.publishers.union(key_list.publishers) - revoked - owners
        if (owners, publishers, revoked) != (self.owners, self.publishers, self.revoked):
            self.owners, self.publishers, self.revoked = owners, publishers, revoked
            self.applied_lists.append(line)


def split_key_log(key_log: bytes) -> list[bytes]:
    """Return the signed lines of `key_log`. Raises BadMessageError if it exceeds the size limits."""
    if len(key_log) > MAX_MESSAGE_BYTES or key_log.count(b"\n") >= MAX_KEY_LISTS:
        raise BadMessageError(f"the key log is over {MAX_MESSAGE_BYTES // 1024} KiB or {MAX_KEY_LISTS} lists")
    return key_log.splitlines()
