import numpy as np
import pytest


@pytest.fixture
def group_pm25():
    """Return ten days of PM2.5 near 40 µg/m³ from eight healthy, correlated sensors, as [sensor, hour]."""
    generator, hours = np.random.default_rng(4), np.arange(240)
    true_pm25 = 40 * np.exp(0.6 * np.sin(hours / 4) + 0.3 * np.sin(hours / 17))
    return true_pm25 * np.exp(generator.normal(0, 0.08, (8, len(hours))))
