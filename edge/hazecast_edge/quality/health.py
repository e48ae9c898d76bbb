"""The health state of a sensor in one hour."""

from enum import IntEnum


class Health(IntEnum):
    """Values are stored and names are published, so add members but never change one."""

    OK = 0
    # If several states apply, the lowest value is reported.
    EXCLUDED = 1
    STALE = 2
    CHANNELS_DISAGREE = 3
    SATURATED = 4
    STUCK = 5
    FLAT = 6
    SPIKE = 7
    ADRIFT = 8
    FOG = 9
    ABOVE_NEIGHBOURS = 10
    NEAR_ZERO = 11
    OFF_REFERENCE = 12
    POLLUTANT_STUCK = 13

    @property
    def reason(self) -> str:
        """The explanation and remedy that are published with the state."""
        return _REASONS[self]

    @property
    def broken(self) -> bool:
        """Whether screening removes the hour's PM2.5. The other states only annotate the value."""
        return Health.OK < self <= Health.ADRIFT


_REASONS = {
    Health.OK: "The readings look sound.",
    Health.STALE: "No reading came in this hour, or none of PM2.5. Check the sensor's power and link.",
    Health.EXCLUDED: "The configuration excludes this period.",
    Health.SATURATED: "The sensor reads the top of its range. Clean its inlet and optics.",
    Health.STUCK: "The sensor has repeated one value for hours. Restart it and its bridge.",
    Health.FLAT: "The sensor reads next to nothing and hardly moves. Check its fan and inlet.",
    Health.SPIKE: "The reading leapt, and nothing confirms it yet. It counts if it lasts another hour.",
    Health.CHANNELS_DISAGREE: "The channels disagree. Clean the sensor, or set `channel` to the good one.",
    Health.ADRIFT: "The sensor has left its neighbours. Check it, calibrate it, or give it its own group.",
    Health.ABOVE_NEIGHBOURS: "The sensor reads far above its neighbours: smoke nearby, or a fault.",
    Health.FOG: "The air is near saturation, so droplets may be counted as particles.",
    Health.NEAR_ZERO: "The sensor has hardly left zero for days: very clean air, or a dead laser.",
    Health.OFF_REFERENCE: "The sensor has drifted from the reference monitor. Calibrate it again or, if it "
    "stands elsewhere, give both their coordinates.",
    Health.POLLUTANT_STUCK: "A gas or PM10 has repeated one value for hours, and is not forecast. Check its "
    "analyser.",
}
