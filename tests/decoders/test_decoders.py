import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from notes_hpc.decoders import deeponet, model_file, network
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.fitting import beta_at
from notes_hpc.decoders.pca import PrincipalComponents
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.decoders.training import train
from notes_hpc.errors import InputError
from notes_hpc.problems.dataset import DatasetRecipe, Samples


class Discs(DatasetRecipe):
    """Soft discs of random radius and centre, in families of four."""

    batches: int = 1
    shape: tuple[int, ...] = (24, 50)

    def generate(self, batch):
        random = np.random.default_rng(batch)
        radii = random.uniform(0.15, 0.4, 120)
        centres = random.uniform(0.4, 0.6, (120, 1, len(self.shape)))
        positions = (np.argwhere(np.ones(self.shape)) + 0.5) / self.shape
        distances = np.linalg.norm(positions - centres, axis=2)
        designs = np.clip(0.5 + 20 * (radii[:, None] - distances), 0, 1).astype(np.float32)
        return Samples(designs.reshape(-1, *self.shape), radii, np.arange(120) // 4, {"radius": radii})

    def batch_seconds(self):
        return 0.0


class Bars(Discs):
    periodic: ClassVar[bool] = True
    shape: tuple[int, ...] = (64,)


def small(**changes):
    sizes = {"latent_size": 4, "branch_widths": [32], "trunk_widths": [32], "basis_size": 24}
    steps = {"steps": 30, "designs_per_step": 32, "cells_per_step": 200, "learning_rate": 0.01}
    return TrainingSettings(**sizes | steps | {"fourier_features": 12, "fourier_scale": 2} | changes)


def trained(recipe, **changes):
    return train(recipe.generate(0), recipe, small(**changes))


@pytest.fixture(scope="module")
def discs():
    return trained(Discs(), steps=400)


@pytest.fixture(scope="module")
def bars():
    return trained(Bars(), steps=400)


@pytest.fixture
def latents():
    return np.random.default_rng(0).standard_normal((21, 4))


def test_decoders_draw_designs_that_they_never_saw(discs, bars):
    for decoder, recipe in (discs, Discs()), (bars, Bars()):
        record = decoder.record
        unseen = recipe.generate(0).designs[record.is_validation]
        drawn = decoder.on_grid(recipe.shape).logits(record.latents[record.is_validation]) > 0
        assert np.mean(drawn == (unseen > 0.5)) > 0.97
        assert record.validation_mse < 0.2 * unseen.var(axis=0).mean()
        assert record.loss_curve[-1] < 0.5 * record.loss_curve[0]


def test_a_finer_grid_agrees_at_shared_cell_centres(discs, latents):
    fine = discs.on_grid((72, 150)).logits(latents)
    np.testing.assert_allclose(fine[:, 1::3, 1::3], discs.on_grid((24, 50)).logits(latents), atol=1e-3)


def test_a_periodic_decoder_has_no_seam(bars, latents):
    logits = bars.on_grid((20_000,)).logits(latents)
    assert np.all(abs(logits[:, 0] - logits[:, -1]) <= 2 * abs(np.diff(logits)).max(axis=1))


def test_logits_do_not_depend_on_batch_alignment_or_threads(discs, latents):
    with threadpool_limits(1):
        expected = discs.on_grid((37, 53)).logits(latents)
    with threadpool_limits(2):
        grid = discs.on_grid((37, 53))
        assert np.array_equal(np.concatenate([grid.logits(latent[None]) for latent in latents]), expected)
        assert np.array_equal(grid.logits(np.asfortranarray(latents)[::-2]), expected[::-2])
    assert grid.logits(latents[:0]).shape == (0, 37, 53)


@pytest.mark.parametrize("rows", [slice(0, 5), slice(11, 30), slice(36, None), slice(7, 7)])
def test_a_range_of_rows_is_exactly_that_part_of_the_grid(discs, latents, rows):
    whole = discs.on_grid((37, 53)).logits(latents)
    assert np.array_equal(discs.on_grid((37, 53), rows).logits(latents), whole[:, rows])


@pytest.mark.parametrize("kept_chunks", [0, 3])
def test_a_basis_too_large_to_keep_gives_the_same_logits_in_bounded_memory(
    discs, latents, monkeypatch, kept_chunks
):
    expected = discs.on_grid((1500, 601)).logits(latents[:1])
    chunk_bytes = 4 * 64 * deeponet.TILE_CELLS * discs.record.settings["basis_size"]  # of 28
    monkeypatch.setattr(deeponet, "KEPT_BASIS_BYTES", kept_chunks * chunk_bytes)
    grid = discs.on_grid((1500, 601))
    tracemalloc.start()
    for _ in range(2):
        assert np.array_equal(grid.logits(latents[:1]), expected)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.2 * expected.nbytes + (kept_chunks + 4) * chunk_bytes


def test_wrong_shapes_are_refused(bars):
    with pytest.raises(InputError, match=r"1-dimensional designs.*\(8, 8\)"):
        bars.on_grid((8, 8))
    with pytest.raises(InputError, match=r"\(batch, 4\), not \(2, 5\)"):
        bars.on_grid((8,)).logits(np.zeros((2, 5)))


def test_resuming_gives_the_same_bytes():
    recipe, settings, snapshots = Discs(), small(latent_noise=0.1), {}
    samples = recipe.generate(0)
    whole = train(samples, recipe, settings, on_step=lambda done, take: snapshots.update({done: take()}))
    assert list(snapshots) == list(range(1, 31))
    for done in 1, 17, 17, 30:
        assert train(samples, recipe, settings, resume=snapshots[done]).to_bytes() == whole.to_bytes()


def test_training_depends_on_its_seed_alone_and_leaves_global_state_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first = trained(Discs()).to_bytes()
    assert torch.equal(torch.get_rng_state(), state)
    torch.set_num_threads(3)
    try:
        assert trained(Discs()).to_bytes() == first
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert trained(Discs(), seed=1).to_bytes() != first


def test_validation_takes_whole_families_and_never_reaches_the_weights():
    recipe = Bars()
    samples = recipe.generate(0)
    first = train(samples, recipe, small())
    held = first.record.is_validation
    assert held.sum() == 12
    assert not set(samples.families[held]) & set(samples.families[~held])
    spoilt = replace(samples, designs=np.where(held[:, None], 1 - samples.designs, samples.designs))
    second = train(spoilt, recipe, small())
    assert all(np.array_equal(first.weights[name], second.weights[name]) for name in first.weights)
    assert second.record.validation_mse > first.record.validation_mse
    assert trained(recipe, validation_fraction=0).record.validation_mse is None


def test_designs_are_aligned_and_variants_join_them():
    class Dimmed(Bars):
        def align(self, designs):
            return designs / 2

        def variants(self, designs):
            return [designs / 2]

    plain, dimmed = trained(Bars(), steps=1), trained(Dimmed(), steps=1)
    np.testing.assert_allclose(dimmed.record.pca_mean, 0.375 * plain.record.pca_mean, atol=1e-3)


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_latents_are_whitened_principal_components(shape):
    designs = np.random.default_rng(0).random(shape, np.float32)
    pca = PrincipalComponents.fit(designs, 5)
    left, singular, right = np.linalg.svd(designs - designs.mean(axis=0), full_matrices=False)
    latents = pca.encode(designs)
    np.testing.assert_allclose(np.cov(latents.T, ddof=0), np.eye(5), atol=1e-5)
    np.testing.assert_allclose(latents @ pca.components, left[:, :5] * singular[:5] @ right[:5], atol=1e-4)
    np.testing.assert_allclose(pca.explained_variance, singular[:5] ** 2 / np.sum(singular**2), rtol=1e-4)


def test_latents_of_fourier_magnitudes_do_not_depend_on_where_a_design_lies(tmp_path):
    recipe, settings = Bars(), small(pca_of="fourier-magnitudes", latent_size=3, validation_fraction=0)
    samples = recipe.generate(0)
    rolled = np.array([np.roll(one, 7 * row) for row, one in enumerate(samples.designs)])
    decoder, moved = (
        train(replace(samples, designs=one), recipe, settings) for one in (samples.designs, rolled)
    )
    np.testing.assert_allclose(moved.record.latents, decoder.record.latents, atol=1e-3)

    magnitudes = abs(np.fft.fft(2 * samples.designs.astype(float) - 1))
    singular = np.linalg.svd(magnitudes - magnitudes.mean(axis=0), compute_uv=False)
    (tmp_path / "model").write_bytes(decoder.to_bytes())
    loaded = Decoder.load(tmp_path / "model")
    record = loaded.record
    np.testing.assert_allclose(record.explained_variance, singular[:3] ** 2 / np.sum(singular**2), rtol=1e-4)
    np.testing.assert_allclose(loaded.on_grid((64,)).latent_spreads, singular[:3] / 120**0.5, rtol=1e-4)
    best_fit = np.linalg.lstsq(np.column_stack([np.ones(120), record.latents]), samples.designs)[0]
    np.testing.assert_allclose(np.vstack([record.pca_mean, record.pca_components]), best_fit, atol=1e-3)


def test_settings_express_the_published_network_and_schedule():
    networks = {"branch_widths": [60, 60], "trunk_widths": [60, 60], "basis_size": 60, "fourier_features": 0}
    settings = TrainingSettings(**networks, latent_size=25, steps=400_000, beta_end=512, schedule="constant")
    weights = network.initial_weights(settings, 1, 0.5, np.random.default_rng(0))
    assert sum(values.size for values in weights.values()) == 16_321
    for offset in 0, 39_999:
        betas = [beta_at(step + offset, settings) for step in range(0, 400_000, 40_000)]
        np.testing.assert_allclose(betas, 2.0 ** np.arange(10))


def test_a_plain_trunk_survives_the_file(tmp_path, latents):
    decoder = trained(Bars(), fourier_features=0)
    (tmp_path / "model").write_bytes(decoder.to_bytes())
    loaded = Decoder.load(tmp_path / "model")
    assert np.array_equal(loaded.on_grid((9,)).logits(latents), decoder.on_grid((9,)).logits(latents))


def test_the_binarisation_term_leaves_fewer_grey_cells(latents):
    logits = [
        trained(Bars(), steps=150, binarisation=alpha).on_grid((64,)).logits(latents) for alpha in (0, 4)
    ]
    without, with_term = (np.mean(abs(values) < 2) for values in logits)
    assert with_term < 0.7 * without


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"latent_size": 110}, "latent_size = 110 needs more designs"), ({"learning_rate": 1e30}, "diverged")],
)
def test_hopeless_training_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        trained(Discs(), **changes)


def test_cuda_is_refused_where_there_is_none(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        trained(Bars(), device="cuda")


def test_a_saved_model_keeps_its_record_and_decodes_without_torch(discs, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(discs.to_bytes())
    loaded = Decoder.load(path)
    assert loaded.to_bytes() == discs.to_bytes()
    assert (loaded.latent_size, loaded.dimensions) == (4, 2)
    assert np.array_equal(loaded.record.conditions["radius"], Discs().generate(0).objectives)
    assert TrainingSettings(**loaded.record.settings) == small(steps=400)
    script = (
        "import sys; from notes_hpc.decoders.deeponet import Decoder\n"
        "print(Decoder.load(sys.argv[1]).on_grid((5, 7)).logits([[0, 1, 0, 1]]).tolist())\n"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path])
    assert json.loads(printed) == discs.on_grid((5, 7)).logits([[0, 1, 0, 1]]).tolist()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: b"", "damaged or is not a safetensors file"),
        (lambda good: good[:-100], "damaged or is not a safetensors file"),
        (lambda good: good[:-1] + bytes([good[-1] ^ 1]), "do not match its checksum"),
        (lambda good: good.replace(b'beta\\": 4.0', b'beta\\": 5.0'), "do not match its checksum"),
        (lambda good: good.replace(b"format_version", b"format_versioN"), "metadata cannot be read"),
        (lambda good: safetensors.numpy.save({"x": np.ones(1)}), "not a notes-hpc decoder"),
    ],
)
def test_a_bad_model_file_names_its_cause(bars, tmp_path, spoil, message):
    (tmp_path / "model").write_bytes(spoil(bars.to_bytes()))
    with pytest.raises(InputError, match=message):
        Decoder.load(tmp_path / "model")


def test_a_missing_or_newer_model_is_refused(bars, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        Decoder.load(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 2)
        (tmp_path / "model").write_bytes(bars.to_bytes())
    with pytest.raises(InputError, match="format version 2"):
        Decoder.load(tmp_path / "model")
