"""Array type aliases. Measurements are always float32, with NaN for a missing value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def create_nan_array(*shape: int) -> Floats:
    return np.full(shape, np.nan, np.float32)
