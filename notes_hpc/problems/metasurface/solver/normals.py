"""The direction across a pattern's edges, along which the inverse rule of factorisation applies."""

from functools import lru_cache

import numpy as np
from scipy.fft import irfft2, rfft2

from notes_hpc.arrays import Complexes, Floats

_SPREAD = 1 / 3  # of the blur
_FAR_SHARE = 1e-3  # of the pattern's mean tensor, which takes over far from any edge
_GREY_WEIGHT = 0.05
_FLOOR = 1e-16  # for a uniform layer


@lru_cache(maxsize=8)
def _kernels(cells: tuple[int, ...], x_blur: float, y_blur: float) -> tuple[Complexes, Floats]:
    """The spectra of the two blurred slopes, and of the tensor's spread. Blurs are in cells."""
    x, y = 2 * np.pi * np.fft.fftfreq(cells[0])[:, None], 2 * np.pi * np.fft.rfftfreq(cells[1])
    # The Laplacian of the grid, and not of the continuum, keeps both kernels positive.
    laplacian = (2 * x_blur * np.sin(x / 2)) ** 2 + (2 * y_blur * np.sin(y / 2)) ** 2
    slopes = 1j * np.array(np.broadcast_arrays(x_blur * np.sin(x), y_blur * np.sin(y))) / (1 + laplacian) ** 2
    return slopes, 1 / (1 + _SPREAD**2 * laplacian) ** 2 + _FAR_SHARE * (laplacian == 0)


class Normals:
    """The projector on the edges' normal: its xx, xy and yy parts in each cell.

    It is the blurred structure tensor over its trace, which has no sign to flip. A grey pattern adds an
    isotropic part, since its faint slopes are not edges. That keeps the projector smooth in the fills.
    """

    def __init__(self, fills: Floats, blur_cells: tuple[float, float]) -> None:
        self._fills, (self._slope, self._spread) = fills, _kernels(fills.shape, *blur_cells)
        self._slopes = x, y = irfft2(self._slope * rfft2(fills), fills.shape)
        tensor = irfft2(self._spread * rfft2([x * x, x * y, y * y]), fills.shape)
        self._greyness = np.mean(fills * (1 - fills))
        tensor[::2] += _GREY_WEIGHT * self._greyness**2 + _FLOOR
        self._trace = tensor[0] + tensor[2]
        self.projector: Floats = tensor / self._trace

    def pullback(self, by_projector: Floats) -> Floats:
        """Turn a gradient by the (3, *cells) projector into the gradient by the fills."""
        shape, (x, y) = self._fills.shape, self._slopes
        by_tensor = by_projector / self._trace
        by_tensor[::2] -= (by_tensor * self.projector).sum(axis=0)
        by_greyness = 2 * _GREY_WEIGHT * self._greyness * by_tensor[::2].sum()
        xx, xy, yy = irfft2(self._spread * rfft2(by_tensor), shape)
        by_slopes = rfft2([2 * xx * x + xy * y, 2 * yy * y + xy * x])
        through_slopes = irfft2((self._slope.conj() * by_slopes).sum(axis=0), shape)
        return np.asarray(through_slopes + by_greyness * (1 - 2 * self._fills) / self._fills.size)
