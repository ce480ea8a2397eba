"""Starts for a search: the training designs that score best at its own condition."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.decoders.deeponet import TrainingRecord
from notes_hpc.problems.base import Problem
from notes_hpc.search.evaluator import Evaluator

_JITTER = 0.1  # on a scale where 1 is far, so that seeds screen different designs
_LEAST_DIFFERENCE = 0.5  # root mean square, in standard deviations of the training latents


def screen(
    evaluator: Evaluator, problem: Problem, record: TrainingRecord, count: int, random: np.random.Generator
) -> Floats:
    """Score the `count` most promising training latents. Gives the distinct ones, best first."""
    shuffled = random.permutation(len(record.latents))
    refiner = problem.refiner()
    remoteness = refiner.distances(record.conditions, record.pca_mean.shape) if refiner else None
    if remoteness is None:  # then those that scored best in training come first
        losses = -record.objectives if problem.maximise else record.objectives
        remoteness = np.empty(len(shuffled))
        remoteness[shuffled[np.argsort(losses[shuffled], kind="stable")]] = np.linspace(0, 1, len(shuffled))
    jittered = remoteness[shuffled] + _JITTER * random.random(len(shuffled))
    chosen = shuffled[np.argsort(jittered, kind="stable")[:count]]
    latents, losses = evaluator.losses(record.latents[chosen].astype(np.float64), "latent")
    distinct = np.empty((0, evaluator.latent_size))
    for latent in latents[np.argsort(losses, kind="stable")]:
        if (np.square(distinct - latent).mean(axis=1) > _LEAST_DIFFERENCE**2).all():
            distinct = np.vstack([distinct, latent])
    return distinct
