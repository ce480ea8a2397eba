"""Names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Singles = NDArray[np.float32]
type Complexes = NDArray[np.complex128]
type Integers = NDArray[np.int64]
type Booleans = NDArray[np.bool_]
type NamedArrays = dict[str, NDArray[Any]]
