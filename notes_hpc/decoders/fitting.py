"""Gradient descent on the DeepONet's weights. No other module imports torch."""

import math

import numpy as np
import torch

from notes_hpc.arrays import Floats, NamedArrays, Singles
from notes_hpc.decoders import network
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.errors import InputError

_LOSS_CURVE_POINTS = 200
_WARM_UP_FRACTION = 0.1
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def beta_at(step: int, settings: TrainingSettings) -> float:
    """Return the steepness at a step. Stages count back from the end, so the last is at `beta_end`."""
    stages_left = (settings.steps - 1 - step) * settings.beta_stages // settings.steps
    exponent = stages_left / max(settings.beta_stages - 1, 1)
    return settings.beta_end * math.pow(settings.beta_start / settings.beta_end, exponent)


def learning_rate_at(step: int, settings: TrainingSettings) -> float:
    """Return the learning rate at a step, counted from 0."""
    if settings.schedule == "constant":
        return settings.learning_rate
    progress = (step + 0.5) / settings.steps
    return (
        settings.learning_rate * min(progress / _WARM_UP_FRACTION, 1) * math.cos(math.pi / 2 * progress) ** 2
    )


def choose_device(name: str) -> torch.device:
    """Return the torch device for the setting `device`."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device = 'cuda', but torch finds no CUDA device: use 'auto' or 'cpu'")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Fit:
    """A fit in progress. Each step draws from a generator of its own, so a snapshot needs no random state."""

    def __init__(
        self,
        weights: NamedArrays,
        latents: Singles,
        features: Singles,
        targets: Singles,
        settings: TrainingSettings,
    ) -> None:
        self.steps_done = 0
        self._settings = settings
        self._device = choose_device(settings.device)
        self._latents, self._features, self._targets = map(self._tensor, (latents, features, targets))
        self._weights = {name: self._tensor(values).requires_grad_() for name, values in weights.items()}
        self._adam = torch.optim.Adam(self._weights.values(), fused=True)
        self._loss_totals = np.zeros((min(_LOSS_CURVE_POINTS, settings.steps), 2))  # sum and count

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, device=self._device)

    def step(self) -> None:
        """Take one step of Adam on a random minibatch."""
        settings = self._settings
        latents, features, targets = self._draw_minibatch()
        coefficients = network.branch(self._weights, latents)
        basis = network.trunk(self._weights, features)
        logits = network.combine(self._weights, coefficients, basis, beta_at(self.steps_done, settings))
        values = logits.sigmoid()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
        loss = loss + settings.binarisation * (values * (1 - values)).mean()
        if not math.isfinite(loss.item()):
            raise InputError(
                f"training diverged at step {self.steps_done + 1}: "
                f"lower learning_rate ({settings.learning_rate:g}) or beta_end ({settings.beta_end:g})"
            )
        self._adam.param_groups[0]["lr"] = learning_rate_at(self.steps_done, settings)
        self._adam.zero_grad()
        loss.backward()
        self._adam.step()
        self._loss_totals[self.steps_done * len(self._loss_totals) // settings.steps] += loss.item(), 1
        self.steps_done += 1

    def _draw_minibatch(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        settings = self._settings
        random = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=[self.steps_done]))
        designs, cells = self._targets.shape
        rows = self._tensor(random.choice(designs, min(settings.designs_per_step, designs), replace=False))
        latents, features = self._latents[rows], self._features
        if settings.cells_per_step < cells:
            columns = self._tensor(np.sort(random.choice(cells, settings.cells_per_step, replace=False)))
            features = features.index_select(0, columns)
            targets = self._targets.take(rows[:, None] * cells + columns)
        else:
            targets = self._targets.index_select(0, rows)
        if settings.latent_noise:
            latents += settings.latent_noise * self._tensor(random.standard_normal(latents.shape, np.float32))
        return latents, features, targets

    def weights(self) -> NamedArrays:
        """Return a copy of the weights, as NumPy arrays."""
        return {name: values.numpy(force=True).copy() for name, values in self._weights.items()}

    def loss_curve(self) -> Floats:
        """Return the mean loss over each of up to 200 equal spans of the steps."""
        return self._loss_totals[:, 0] / self._loss_totals[:, 1]

    def snapshot(self) -> NamedArrays:
        """Return the weights, the optimiser's state and the progress, for `restore`."""
        adam = {
            f"{name}.{part}": self._adam.state[weight][part].numpy(force=True).copy()
            for name, weight in self._weights.items()
            for part in _ADAM_STATE
        }
        progress = {"steps_done": np.array([self.steps_done]), "loss_totals": self._loss_totals.copy()}
        return self.weights() | adam | progress

    def restore(self, snapshot: NamedArrays) -> None:
        """Carry on from a snapshot."""
        self.steps_done = snapshot["steps_done"].item()
        self._loss_totals = snapshot["loss_totals"].copy()
        for name, weight in self._weights.items():
            weight.data = self._tensor(snapshot[name])
            self._adam.state[weight] = {
                part: self._tensor(snapshot[f"{name}.{part}"]) for part in _ADAM_STATE
            }
