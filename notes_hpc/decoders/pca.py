"""The latent space: whitened principal components of the training designs, or of their spectra."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from notes_hpc.arrays import Floats, Singles
from notes_hpc.errors import InputError

_SMALLEST_VARIANCE_SHARE = 1e-10  # below it, a component is rounding error


def fourier_magnitudes(designs: Singles) -> Singles:
    """Give the (count, cells) magnitudes of each design's discrete Fourier transform, with cells of -1 to 1.

    They do not change when a design is rolled along its axes, or reversed along all of them.
    """
    spectra = np.fft.fftn(2 * designs - 1, axes=range(1, designs.ndim))
    return abs(spectra).astype(np.float32).reshape(len(designs), -1)


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """The mean of some designs, and the directions in which they vary most."""

    mean: Floats
    components: Floats  # (size, cells), each as long as the standard deviation along it
    explained_variance: Floats

    @classmethod
    def fit(cls, designs: Singles, size: int, *, or_fewer: bool = False) -> Self:
        """Find the first `size` components of (count, cells) designs."""
        count, cells = designs.shape
        mean = designs.mean(axis=0, dtype=np.float64)
        centred = designs - mean
        # Both products have the same nonzero eigenvalues, so take the smaller.
        product = (centred @ centred.T if count < cells else centred.T @ centred) / count
        total = product.trace()
        leading = [max(len(product) - size, 0), len(product) - 1]
        variances, vectors = scipy.linalg.eigh(product, subset_by_index=leading)
        rank = np.count_nonzero(variances > _SMALLEST_VARIANCE_SHARE * total)
        if not rank:
            raise InputError(
                f"a decoder needs two designs that differ, but the {count} in the training split do not:"
                " enlarge the dataset, or set validation_fraction = 0"
            )
        if rank < size and not or_fewer:
            raise InputError(
                f"latent_size = {size} needs more designs: the {count} in the training split span only "
                f"{rank} directions. Enlarge the dataset or lower latent_size"
            )
        variances, vectors = variances[-rank:], vectors[:, -rank:]
        components = vectors.T @ centred / np.sqrt(count) if count < cells else (vectors * variances**0.5).T
        # An eigenvector's sign is arbitrary: make its largest entry positive.
        components *= np.sign(np.take_along_axis(components, abs(components).argmax(axis=1)[:, None], axis=1))
        return cls(mean, components[::-1].copy(), variances[::-1] / total)

    def encode(self, designs: Singles) -> Singles:
        """Return (count, size) latents, with zero mean and unit variance over the fitted designs."""
        scores: Floats = (designs - self.mean) @ self.components.T / (self.components**2).sum(axis=1)
        return scores.astype(np.float32)
