"""Starts for a search: the training designs that score best at its own condition."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.decoders.deeponet import TrainingRecord
from notes_hpc.problems.base import Problem
from notes_hpc.problems.ranking import order_of
from notes_hpc.problems.scalars import random_angles
from notes_hpc.search.evaluator import Evaluator

_SAMPLED_SHARE = 1 / 3  # of the training latents
_LATENT_NOISE = 0.15  # in their standard deviations
_JITTER = 0.1  # on a scale where 1 is far
_LEAST_DIFFERENCE = 0.5  # root mean square, in standard deviations of the training latents


def screen(
    evaluator: Evaluator, problem: Problem, record: TrainingRecord, count: int, random: np.random.Generator
) -> Floats:
    """Score `count` promising training latents, and give the distinct ones, best first.

    Each seed chooses among a random sample of its own, and disturbs what it chooses. Otherwise all seeds
    would polish the same best design, and their spread would say nothing.
    """
    sampled = random.permutation(len(record.latents))[: max(count, int(_SAMPLED_SHARE * len(record.latents)))]
    refiner = problem.refiner()
    remoteness = refiner.distances(record.conditions, record.pca_mean.shape) if refiner else None
    if remoteness is None:  # then those that scored best in training come first
        losses = -record.objectives if problem.maximise else record.objectives
        sampled = sampled[np.argsort(losses[sampled], kind="stable")]
        order = np.linspace(0, 1, len(sampled))
    else:
        order = remoteness[sampled]
    chosen = sampled[np.argsort(order + _JITTER * random.random(len(sampled)), kind="stable")[:count]]
    noise = _LATENT_NOISE * random.standard_normal((len(chosen), record.latents.shape[1]))
    angles = np.reshape(
        [random_angles(problem.scalars, random) for _ in chosen], (len(chosen), len(problem.scalars))
    )
    latents, values = evaluator.constrained_losses(
        np.hstack([record.latents[chosen] + noise, angles]), "latent"
    )
    distinct = np.empty((0, evaluator.latent_size))
    for latent in latents[order_of(values)]:
        if (np.square(distinct - latent).mean(axis=1) > _LEAST_DIFFERENCE**2).all():
            distinct = np.vstack([distinct, latent])
    return distinct
