"""An agent whose clocks a test controls. Run as a script, this is `hazecast-edge` with those clocks."""

import mmap
import struct
import sys
import time
from functools import partial, partialmethod
from pathlib import Path

LAYOUT = struct.Struct("ddb")  # wall clock offset, offset of both clocks, index in SYNC_STATES
SYNC_STATES = [None, True, False]


def main(offsets_path):
    with Path(offsets_path).open("rb") as file:
        read_offsets = partial(LAYOUT.unpack_from, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    wall, monotonic = time.time, time.monotonic
    import queue  # noqa: F401  (it and threading must bind the real clock, which the kernel's timeouts follow)

    time.time = lambda: wall() + sum(read_offsets()[:2])
    time.monotonic = lambda: monotonic() + read_offsets()[1]

    from hazecast_edge import __main__
    from hazecast_edge.agent import loop
    from hazecast_edge.data import clock

    clock.Clock.__init__ = partialmethod(
        clock.Clock.__init__, time.time, time.monotonic, lambda: SYNC_STATES[read_offsets()[2]]
    )
    loop.TICK_INTERVAL /= 20  # so that the agent sees a change immediately
    __main__.main()


class ClockController:
    """Starts at the wall time `now`, with no time service. Create it before `agent` starts."""

    def __init__(self, agent, now):
        self._offsets_path = agent.state.parent / "clocks"
        self._offsets_path.touch()
        self._wall_offset, self._elapsed, self._is_synchronized = 0, 0, None
        self.set_time(now)
        agent.command[1:3] = [__file__, str(self._offsets_path)]

    def get_time(self):
        return time.time() + self._wall_offset + self._elapsed

    def set_time(self, now, is_synchronized=None):
        """Step the wall clock to `now`, leaving the monotonic clock unchanged."""
        self._wall_offset += now - self.get_time()
        self._is_synchronized = is_synchronized
        self.advance(0)

    def advance(self, seconds):
        """Advance both clocks by `seconds`."""
        self._elapsed += seconds
        with self._offsets_path.open("r+b") as file:
            file.write(
                LAYOUT.pack(self._wall_offset, self._elapsed, SYNC_STATES.index(self._is_synchronized))
            )


if __name__ == "__main__":
    sys.path.pop(0)  # this directory's modules must not shadow others
    main(sys.argv.pop(1))
