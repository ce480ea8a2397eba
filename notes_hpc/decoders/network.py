"""The DeepONet's forward pass, in the operations that NumPy arrays and torch tensors share.

logits(u, y) = beta (sum_k branch_k(u) trunk_k(y) + offset). The offset is the paper's b - eta: the two
only ever appear together. Weights are named "branch.0.weight", "branch.0.bias", ..., and "offset".
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats, Integers, NamedArrays, Singles
from notes_hpc.decoders.settings import TrainingSettings

if TYPE_CHECKING:
    from torch import Tensor


def _perceptron[Array: (Singles, Tensor)](weights: Mapping[str, Array], name: str, values: Array) -> Array:
    layer = 0
    while f"{name}.{layer}.weight" in weights:
        inputs = _relu(values) if layer else values
        values = inputs @ weights[f"{name}.{layer}.weight"] + weights[f"{name}.{layer}.bias"]
        layer += 1
    return values


def _relu(values: Any) -> Any:
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values.relu()


def branch[Array: (Singles, Tensor)](weights: Mapping[str, Array], latents: Array) -> Array:
    """Turn (..., latent_size) latents into the (..., basis_size) coefficients of each design."""
    return _perceptron(weights, "branch", latents)


def branch_gradient(weights: Mapping[str, Singles], latent: Singles, by_coefficients: Floats) -> Floats:
    """Carry one design's gradient back through `branch`."""
    layers = range(sum(name.startswith("branch.") for name in weights) // 2)
    values, passed = latent, [np.ones(len(latent), bool)]
    for layer in layers[:-1]:
        values = _relu(values @ weights[f"branch.{layer}.weight"] + weights[f"branch.{layer}.bias"])
        passed.append(values > 0)
    gradient = by_coefficients
    for layer in reversed(layers):
        gradient = passed[layer] * (weights[f"branch.{layer}.weight"] @ gradient)
    return gradient


def trunk[Array: (Singles, Tensor)](weights: Mapping[str, Array], features: Array) -> Array:
    """Turn (cells, features) into the (basis_size, cells) basis. As in DeepXDE, it ends in a ReLU."""
    basis: Array = _relu(_perceptron(weights, "trunk", features)).T
    return basis


def combine[Array: (Singles, Tensor)](
    weights: Mapping[str, Array], coefficients: Array, basis: Array, beta: float
) -> Array:
    """Return the logits. Scaling the small factors by beta saves a pass over the cells."""
    return (beta * coefficients) @ basis + beta * weights["offset"]


def cell_features(shape: tuple[int, ...], cells: Integers, frequencies: Floats, *, periodic: bool) -> Singles:
    """Return the trunk's input at the centres of `cells`, flat indices into a grid scaled to [0, 1]."""
    positions = (np.stack(np.unravel_index(cells, shape), axis=1) + 0.5) / shape
    turns = sum(np.outer(along, cycles) for along, cycles in zip(positions.T, frequencies, strict=True))
    phases = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    waves = [np.sin(phases), np.cos(phases)]
    # The position itself would break the symmetry that whole harmonics give.
    parts = waves if periodic and frequencies.size else [positions, *waves]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def draw_frequencies(
    shape: tuple[int, ...], settings: TrainingSettings, random: np.random.Generator, *, periodic: bool
) -> Floats:
    """Draw (dimensions, fourier_features) cycles along each axis, isotropic in the cells of `shape`."""
    if periodic and len(shape) == 1:
        return np.arange(1.0, settings.fourier_features + 1)[None]
    spread = settings.fourier_scale * np.array(shape)[:, None] / max(shape)
    frequencies: Floats = spread * random.standard_normal((len(shape), settings.fourier_features))
    return frequencies.round() if periodic else frequencies


def initial_weights(
    settings: TrainingSettings, feature_count: int, mean_design: float, random: np.random.Generator
) -> NamedArrays:
    """Draw Glorot normal weights, with zero biases and with eta at the data's mean."""
    weights: NamedArrays = {"offset": np.array([-mean_design])}
    for name, sizes in (
        ("branch", (settings.latent_size, *settings.branch_widths, settings.basis_size)),
        ("trunk", (feature_count, *settings.trunk_widths, settings.basis_size)),
    ):
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            spread = np.sqrt(2 / (inputs + outputs))
            weights[f"{name}.{layer}.weight"] = random.normal(0, spread, (inputs, outputs))
            weights[f"{name}.{layer}.bias"] = np.zeros(outputs)
    return {name: values.astype(np.float32) for name, values in weights.items()}
