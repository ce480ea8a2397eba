"""GLOnet (Jiang and Fan, 2019): a generator of gratings, trained through the solver's gradients.

It maximises the mean of exp(efficiency / temperature) over the generator's designs, so that they gather
at the best that it meets. As in the original, the noise is added to the network's output, which is then
blurred and squashed ever more steeply. The network here is a perceptron, differentiated by hand.
"""

import math

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.problems.metagrating.geometry import blurred
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Options, Solves
from notes_hpc.problems.scalars import Ranges, random_angles

_HIDDEN = 64
_LEAK = 0.2
_BLUR_PERIODS = 0.004
_STEEPNESS_RANGE = (3.0, 30.0)
_TEMPERATURE = 0.1  # as a share of the best efficiency in the batch
_RATE_SUM = 1.0  # the learning rate times the steps: a short budget takes long strides
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
_SAMPLED_SHARE = 0.05  # of the budget, kept to score thresholded designs from the trained generator


def train(cells: int, scalars: Ranges, solves: Solves, options: Options, random: np.random.Generator) -> None:
    """Train a generator within the budget, and score designs from it. All share any designed scalars."""
    steps = int((1 - _SAMPLED_SHARE) * solves.budget) // (GRADIENT_SOLVES * options.population)
    state = _untrained(cells, scalars, random) | solves.state
    noise_seed = int(random.integers(2**63))

    def noise(step: int) -> Floats:
        return np.random.default_rng([noise_seed, step]).uniform(-1, 1, (options.population, cells))

    for step in range(int(state["step"]), steps):
        if solves.remaining <= GRADIENT_SOLVES * options.population:  # a small budget also pays to confirm
            break
        steepness = float(np.interp(step, (0, steps), _STEEPNESS_RANGE))
        gradients = _gradients(state, noise(step), steepness, solves)
        state = _adam_step(state, gradients, _RATE_SUM / steps)
        solves.mark(state)
    for step in range(steps, steps + math.ceil(solves.remaining / options.population)):
        solves.losses(_with_angles(state, _generate(state, noise(step))[1]), "pixels")


def _with_angles(weights: NamedArrays, logits: Floats) -> Floats:
    return np.hstack([logits, np.tile(weights["angles"], (len(logits), 1))])


def _untrained(cells: int, scalars: Ranges, random: np.random.Generator) -> NamedArrays:
    weights = {
        "inner": random.normal(0, cells**-0.5, (cells, _HIDDEN)),
        "inner_bias": np.zeros(_HIDDEN),
        "outer": np.zeros((_HIDDEN, cells)),  # so the first designs are the blurred noise itself
        "outer_bias": np.zeros(cells),
        "angles": random_angles(scalars, random),
    }
    moments = {f"{name}_{kind}": 0 * weights[name] for name in weights for kind in ("mean", "square")}
    return {**weights, **moments, "step": np.array(0)}


def _generate(weights: NamedArrays, noise: Floats) -> tuple[Floats, Floats]:
    """The hidden layer, and the logits."""
    hidden = noise @ weights["inner"] + weights["inner_bias"]
    hidden = np.maximum(hidden, _LEAK * hidden)
    return hidden, blurred(noise + hidden @ weights["outer"] + weights["outer_bias"], _BLUR_PERIODS)


def _gradients(weights: NamedArrays, noise: Floats, steepness: float, solves: Solves) -> NamedArrays:
    hidden, logits = _generate(weights, noise)
    losses, by_vectors = solves.gradients(_with_angles(weights, steepness * logits), "pixels")
    by_logits, by_angles = np.hsplit(by_vectors, [logits.shape[1]])
    unit = abs(np.fmin.reduce(losses, initial=0.0)) or 1.0
    emphasis = np.nan_to_num(np.exp((np.fmin.reduce(losses) - losses) / (_TEMPERATURE * unit)))
    by_output = blurred(emphasis[:, None] * steepness * by_logits, _BLUR_PERIODS)
    by_hidden = by_output @ weights["outer"].T * np.where(hidden > 0, 1, _LEAK)
    return {
        "inner": noise.T @ by_hidden,
        "inner_bias": by_hidden.sum(axis=0),
        "outer": hidden.T @ by_output,
        "outer_bias": by_output.sum(axis=0),
        "angles": emphasis @ by_angles,
    }


def _adam_step(state: NamedArrays, gradients: NamedArrays, rate: float) -> NamedArrays:
    step = int(state["step"]) + 1
    stepped = {"step": np.array(step)}
    for name, gradient in gradients.items():
        mean = _MOMENTUM * state[f"{name}_mean"] + (1 - _MOMENTUM) * gradient
        square = _SQUARES_MOMENTUM * state[f"{name}_square"] + (1 - _SQUARES_MOMENTUM) * gradient**2
        move = (
            mean
            / (1 - _MOMENTUM**step)
            / (np.sqrt(square / (1 - _SQUARES_MOMENTUM**step)) + np.finfo(float).tiny)
        )
        stepped |= {name: state[name] - rate * move, f"{name}_mean": mean, f"{name}_square": square}
    return state | stepped
