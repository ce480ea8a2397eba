"""A trained decoder, run by NumPy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Booleans, Floats, NamedArrays, Singles
from notes_hpc.decoders import model_file, network
from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.numerics.threads import one_blas_thread

# Cells are decoded in fixed tiles, one design at a time, so BLAS always sees the same shapes and rounds
# the same way. A tile's basis stays in cache across a batch, and is too small for BLAS to thread.
TILE_CELLS = 512
KEPT_BASIS_BYTES = 2**30  # the rest of a larger basis is computed again for each batch
_TILES_PER_CHUNK = 64
_LINEAR_STEEPNESS = 40.0  # logits for a unit of fill, so that a linear decoder's designs are as crisp


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What a decoder was trained on and how well it fits. The first four have a row for each design."""

    latents: Singles
    objectives: Floats
    conditions: dict[str, Floats]
    is_validation: Booleans
    pca_mean: np.typing.NDArray[np.float16]  # (*shape) of the training designs
    pca_components: np.typing.NDArray[np.float16]  # a design is roughly pca_mean + latent . pca_components
    explained_variance: Floats  # each latent's share of the training split's variance
    loss_curve: Floats  # mean loss over equal spans of the steps
    validation_mse: float | None
    settings: dict[str, Any]
    recipe: dict[str, Any]
    score_spreads: Floats | None = None  # of the raw principal scores, if these are not of the cells


@dataclass(frozen=True, eq=False)
class Decoder:
    """A trained DeepONet, which turns latents into the logits of designs on any grid."""

    weights: NamedArrays
    frequencies: Floats  # (dimensions, fourier_features)
    periodic: bool
    beta: float
    record: TrainingRecord

    @property
    def latent_size(self) -> int:
        """The number of latents."""
        return len(self.weights["branch.0.weight"])

    @property
    def dimensions(self) -> int:
        """The number of axes that a design has."""
        return len(self.frequencies)

    def on_grid(self, shape: tuple[int, ...], rows: slice = slice(None)) -> "GridDecoder":
        """Prepare this decoder for a grid of any resolution, or for a range of that grid's rows."""
        return GridDecoder(self, tuple(shape), rows)

    def to_bytes(self) -> bytes:
        """Return the contents of this decoder's model file."""
        record = {field.name: getattr(self.record, field.name) for field in fields(self.record)}
        conditions = record.pop("conditions")
        if self.record.score_spreads is None:
            del record["score_spreads"]
        record_arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
        groups = {"weights": self.weights, "record": record_arrays, "conditions": conditions}
        arrays = {f"{group}/{name}": array for group in groups for name, array in groups[group].items()}
        facts = {
            "periodic": self.periodic,
            "beta": self.beta,
            "record": {name: value for name, value in record.items() if name not in record_arrays},
        }
        return model_file.pack(arrays | {"frequencies": self.frequencies}, facts)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model file. Raise `InputError` if it is damaged or too new."""
        arrays, facts = model_file.unpack(Path(path))

        def group(prefix: str) -> dict[str, Any]:
            return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

        record = TrainingRecord(conditions=group("conditions/"), **group("record/"), **facts["record"])
        return cls(group("weights/"), arrays["frequencies"], facts["periodic"], facts["beta"], record)


class GridDecoder:
    """A decoder prepared for one grid.

    A design's logits are the same to the last bit whatever its batch, and whichever rows are asked for.
    """

    def __init__(self, decoder: Decoder, shape: tuple[int, ...], rows: slice) -> None:
        if len(shape) != decoder.dimensions:
            raise InputError(
                f"the decoder draws {decoder.dimensions}-dimensional designs, but the grid has shape {shape}"
            )
        first_row, end_row, stride = rows.indices(shape[0])
        if stride != 1:
            raise InputError(f"rows must be a contiguous range, not {rows}")
        self._decoder, self._grid = decoder, shape
        self.shape = (max(end_row - first_row, 0), *shape[1:])
        self._rows = rows
        self._tile_cells = min(TILE_CELLS, math.prod(shape))
        first_cell, cells = first_row * math.prod(shape[1:]), math.prod(self.shape)
        first_tile, lead = divmod(first_cell, self._tile_cells)
        self._tiles = range(first_tile, math.ceil((first_cell + cells) / self._tile_cells))
        self._own_cells = slice(lead, lead + cells)
        chunk_bytes = 4 * _TILES_PER_CHUNK * self._tile_cells * decoder.record.settings["basis_size"]
        self._chunks_to_keep = KEPT_BASIS_BYTES // chunk_bytes
        self._kept_chunks: dict[int, Singles] = {}

    def _basis_chunks(self) -> Iterator[Singles]:
        """The trunk's output, as (tiles, 1, basis_size, tile_cells) arrays."""
        for number, start in enumerate(range(0, len(self._tiles), _TILES_PER_CHUNK)):
            if (chunk := self._kept_chunks.get(number)) is None:
                tiles = self._tiles[start : start + _TILES_PER_CHUNK]
                with one_blas_thread():
                    chunk = np.array([self._basis(tile) for tile in tiles])[:, None]
                if number < self._chunks_to_keep:
                    self._kept_chunks[number] = chunk
            yield chunk

    def _basis(self, tile: int) -> Singles:
        decoder = self._decoder
        # The last tile is filled up with copies of the last cell.
        cells = np.minimum(tile * self._tile_cells + np.arange(self._tile_cells), math.prod(self._grid) - 1)
        features = network.cell_features(self._grid, cells, decoder.frequencies, periodic=decoder.periodic)
        return network.trunk(decoder.weights, features)

    def logits(self, latents: ArrayLike) -> Floats:
        """Turn (batch, latent_size) whitened latents into (batch, *shape) logits."""
        decoder = self._decoder
        batch = np.ascontiguousarray(latents, dtype=np.float32)
        if batch.shape[1:] != (decoder.latent_size,):
            raise InputError(f"latents must have shape (batch, {decoder.latent_size}), not {batch.shape}")
        coefficients = network.branch(decoder.weights, batch[:, None, :])
        tiled = np.empty((len(batch), len(self._tiles), self._tile_cells))
        done = 0
        for basis in self._basis_chunks():
            chunk = network.combine(decoder.weights, coefficients, basis, decoder.beta)
            tiled[:, done : done + len(basis)] = chunk[:, :, 0].swapaxes(0, 1)
            done += len(basis)
        flat = tiled.reshape(len(batch), done * self._tile_cells)
        return flat[:, self._own_cells].reshape(len(batch), *self.shape)

    def latent_gradient(self, latent: ArrayLike, by_logits: Floats) -> Floats:
        """Return these rows' part of the gradient by one latent, from that by the grid's logits."""
        tiled = np.zeros((len(self._tiles), self._tile_cells, 1), np.float32)
        tiled.reshape(-1)[self._own_cells] = by_logits[self._rows].ravel()
        by_coefficients, done = np.zeros(self._decoder.record.settings["basis_size"]), 0
        for basis in self._basis_chunks():
            by_coefficients += (basis[:, 0] @ tiled[done : done + len(basis)]).sum(axis=(0, 2))
            done += len(basis)
        weights, beta = self._decoder.weights, self._decoder.beta
        return network.branch_gradient(weights, np.asarray(latent, np.float32), beta * by_coefficients)

    def linear_logits(self, latents: ArrayLike) -> Floats:
        """Return the whole grid's (batch, *grid) logits from the principal components alone."""
        mean = self._decoder.record.pca_mean.astype(np.float64)
        batch = np.asarray(latents, np.float64)
        logits = np.empty((len(batch), *self._grid))
        for one, out in zip(batch, logits, strict=True):
            fills = mean + np.einsum("k,k...", one, self._components)
            np.subtract(resampled(fills[None], self._grid, periodic=self._decoder.periodic)[0], 0.5, out=out)
        logits *= _LINEAR_STEEPNESS
        return logits

    @cached_property
    def latent_spreads(self) -> Floats:
        """The standard deviation of each raw principal score, which is the unit of its latent."""
        if (spreads := self._decoder.record.score_spreads) is not None:
            return spreads
        components = self._decoder.record.pca_components
        return np.array([np.sqrt(np.square(one, dtype=np.float64).sum()) for one in components])

    @cached_property
    def _components(self) -> Floats:
        return self._decoder.record.pca_components.astype(np.float64)
