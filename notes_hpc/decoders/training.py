"""From designs to a decoder: align, split, fit the latent space, then fit the DeepONet."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from notes_hpc.arrays import Booleans, Integers, NamedArrays, Singles
from notes_hpc.decoders import network
from notes_hpc.decoders.deeponet import Decoder, TrainingRecord
from notes_hpc.decoders.fitting import Fit
from notes_hpc.decoders.pca import PrincipalComponents, fourier_magnitudes
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.errors import InputError
from notes_hpc.numerics.threads import one_thread
from notes_hpc.problems.dataset import DatasetRecipe, Samples


def train(
    samples: Samples,
    recipe: DatasetRecipe,
    settings: TrainingSettings,
    *,
    may_shrink: bool = False,
    resume: NamedArrays | None = None,
    on_step: Callable[[int, Callable[[], NamedArrays]], None] = lambda steps_done, snapshot: None,
) -> Decoder:
    """Train a decoder. The same arguments give the same bytes, resumed or not.

    With `may_shrink`, designs that span fewer directions than `latent_size` get as many latents as that.
    `on_step(steps_done, snapshot)` follows every step, and may raise. What `snapshot()` returns there
    can be passed back as `resume`.
    """
    _check(samples.designs, settings)
    shape = samples.designs.shape[1:]
    cells = math.prod(shape)
    random = np.random.default_rng(settings.seed)
    by_spectra = settings.pca_of == "fourier-magnitudes"

    def described(designs: Singles) -> Singles:
        return fourier_magnitudes(designs.reshape(-1, *shape)) if by_spectra else designs.reshape(-1, cells)

    with one_thread():
        aligned = recipe.align(samples.designs)
        is_validation = _split(samples.families, settings.validation_fraction, random)
        originals = aligned[~is_validation]
        targets = np.concatenate([originals, *recipe.variants(originals)], dtype=np.float32).reshape(
            -1, cells
        )
        pca = PrincipalComponents.fit(described(targets), settings.latent_size, or_fewer=may_shrink)
        settings = settings.model_copy(update={"latent_size": len(pca.components)})
        latents, mean, components, spreads = pca.encode(described(targets)), pca.mean, pca.components, None
        if by_spectra:  # the linear decoder is then the least-squares fit, which whitened latents make simple
            mean, spreads = targets.mean(axis=0, dtype=np.float64), np.linalg.norm(components, axis=1)
            components = latents.T @ (targets - mean) / len(targets)

        frequencies = network.draw_frequencies(shape, settings, random, periodic=recipe.periodic)
        features = network.cell_features(shape, np.arange(cells), frequencies, periodic=recipe.periodic)
        weights = network.initial_weights(settings, features.shape[1], mean.mean(), random)
        fit = Fit(weights, latents, features, targets, settings)
        if resume is not None:
            fit.restore(resume)
        while fit.steps_done < settings.steps:
            fit.step()
            on_step(fit.steps_done, fit.snapshot)

        record = TrainingRecord(
            latents=pca.encode(described(aligned)),
            objectives=samples.objectives,
            conditions=samples.conditions,
            is_validation=is_validation,
            pca_mean=mean.reshape(shape).astype(np.float16),
            pca_components=components.reshape(-1, *shape).astype(np.float16),
            explained_variance=pca.explained_variance,
            loss_curve=fit.loss_curve(),
            validation_mse=None,
            settings=settings.identity(),
            recipe=recipe.identity(),
            score_spreads=spreads,
        )
        decoder = Decoder(fit.weights(), frequencies, recipe.periodic, settings.beta_end, record)
        if not is_validation.any():
            return decoder
        drawn = expit(decoder.on_grid(shape).logits(record.latents[is_validation]))
        error = float(np.mean((drawn - aligned[is_validation]) ** 2))
        return replace(decoder, record=replace(record, validation_mse=error))


def _check(designs: Singles, settings: TrainingSettings) -> None:
    if not len(designs):
        raise InputError(f"latent_size = {settings.latent_size} needs more designs: the dataset is empty")
    outside = designs[~((designs >= 0) & (designs <= 1))]
    if outside.size:
        raise InputError(f"training designs must lie in [0, 1], but one holds {outside[0]}")


def _split(families: Integers, fraction: float, random: np.random.Generator) -> Booleans:
    """Which designs are kept for validation: whole families, and never all of them."""
    names = random.permutation(np.unique(families))
    return np.isin(families, names[: min(math.ceil(fraction * len(names)), len(names) - 1)])
