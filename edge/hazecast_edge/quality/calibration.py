"""Corrections for the PM2.5 of optical sensors."""

import numpy as np

from hazecast_edge.config.sensors import Calibration, LinearCalibration
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.quantities import QUANTITIES

DEFAULT_HUMIDITY = 50  # percent; the EPA curves then err by at most 4.3 µg/m³


def calibrate_pm25(pm25: Floats, humidity: Floats, calibration: Calibration) -> Floats:
    """Return corrected `pm25` in µg/m³, given the sensor's own relative `humidity` in percent, or NaN.

    The result is clipped to the valid range, because the formulas are negative in clean, humid air.
    """
    if calibration == "none":
        return pm25
    humidity = np.where(np.isnan(humidity), np.float32(DEFAULT_HUMIDITY), humidity)
    corrected: Floats
    if isinstance(calibration, LinearCalibration):
        corrected = calibration.slope * pm25 + calibration.humidity * humidity + calibration.offset
    else:
        corrected = (_apply_epa_atm if calibration == "epa" else _apply_epa_cf1)(pm25, humidity)
    return corrected.clip(0, QUANTITIES["pm25"].high).astype(np.float32)


def _apply_epa_atm(atm: Floats, humidity: Floats) -> Floats:
    """Apply the US EPA's five-piece curve for Plantower's "atmospheric" output: two lines and a parabola."""
    line = np.interp(atm, (30, 50), (0.524, 0.786)) * atm - 0.0862 * humidity + 5.75
    parabola = 2.966 + 0.69 * atm + 0.000884 * atm**2
    blended: Floats = line + np.interp(atm, (210, 260), (0, 1)) * (parabola - line)
    return blended


def _apply_epa_cf1(cf1: Floats, humidity: Floats) -> Floats:
    """Apply the US EPA's two-piece curve for Plantower's "CF=1" output."""
    return np.where(cf1 <= 343, 0.52 * cf1 - 0.086 * humidity + 5.75, 0.46 * cf1 + 0.000393 * cf1**2 + 2.97)
