"""The part of [training] that the NOTES paper's gratings and beams share."""

from collections.abc import Mapping
from typing import Any

PAPER_SCHEDULE: Mapping[str, Any] = {
    "fourier_features": 0,
    "steps": 400_000,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "beta_end": 512.0,
    "binarisation": 2.0,
}
