import json
import math
from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cldps_lib.contrastive import (
    ColourHead,
    MoCo,
    PatchEncoder,
    load_encoder,
    log_softmax,
    logits,
    shipped_encoder,
    similarity,
)
from cldps_lib.contrastive.patches import cut_patches
from cldps_lib.datasets import toy
from cldps_lib.datasets.pairs import Pairs, turned
from cldps_lib.datasets.photos import Photos
from cldps_lib.diffusion import alpha_bars, gradient
from cldps_lib.methods import Problem, configure, solve
from cldps_lib.nn import dihedral, undo_dihedral
from cldps_lib.operators import Convolution
from cldps_lib.operators.protocols import BENCHMARK


def units(*shape):
    return F.normalize(torch.randn(shape, dtype=torch.float64), dim=-1)


def small():
    return PatchEncoder("small", patch=16, stride=8)


def test_info_nce_counts_the_positive():
    same, moco = units(1, 128).float(), MoCo(small(), 20, 0.996)
    moco.queue[:] = same
    assert moco(same, same) == pytest.approx(math.log(21))
    assert moco(*[same.expand(3, -1)] * 2) == pytest.approx(math.log(23))  # and its batch mates
    moco.queue[:] = -same
    assert 0 <= moco(same, same) < 1e-6


def test_the_softmax_gradient_matches_finite_differences_and_eq_13():
    x, keys = units(1, 1, 8), units(9, 8)
    positive, negatives = F.normalize(x + 0.3 * keys[0], dim=-1), keys[1:]

    def score(x):
        return log_softmax(x, positive, negatives, 0.22)

    weights = logits(x, positive, negatives, 0.22).softmax(-1)[0, 0]
    assert 0.6 < weights[0] < 0.9
    steps = 1e-6 * torch.eye(8, dtype=torch.float64)
    numeric = torch.cat([(score(x + step) - score(x - step)) / 2e-6 for step in steps])
    by_formula = (positive[0, 0] - weights @ torch.cat([positive[0], negatives])) / 0.22
    torch.testing.assert_close(gradient(score, x)[0, 0], numeric)
    torch.testing.assert_close(by_formula, numeric)


def test_more_negatives_only_lower_the_positives_weight():
    queries, keys, negatives = units(1, 5, 8), units(1, 5, 8), units(64, 8)
    scores = [log_softmax(queries, keys, negatives[:n], 0.5).item() for n in (4, 16, 64)]
    assert scores[0] > scores[1] > scores[2]


def test_duplicating_every_patch_changes_nothing():
    queries, keys = units(2, 5, 8), units(2, 5, 8)
    twice = gradient(lambda q: similarity(q.repeat(1, 2, 1), keys.repeat(1, 2, 1)), queries)
    torch.testing.assert_close(twice, gradient(lambda q: similarity(q, keys), queries))


@pytest.mark.parametrize("dictionary", [0, 64])
@pytest.mark.parametrize("sampler", ["ddpm", "dpmpp"])
def test_a_guidance_step_raises_the_similarity(sampler, dictionary):
    encoder, (x, y) = small().eval(), torch.rand(2, 1, 3, 32, 32)
    encoder.dictionary[:] = encoder.keys(torch.rand(1, 3, 16, 16))[0].detach()
    settings = {"sampler": sampler, "dictionary": dictionary, "steps": 1, "point": "estimate"}
    method = configure("cldps", encoder=encoder, noise_range=(1, 1), strength=30, **settings)
    moved = solve(method, Problem(y, lambda state, sigma: x, [0])).x
    before, after = (
        log_softmax(encoder.keys(z), encoder.keys(y), encoder.dictionary[:1], 0.07)
        if dictionary
        else similarity(encoder.keys(z), encoder.keys(y))
        for z in (x, moved)
    )
    assert after > before


def test_the_colour_head_can_learn_a_dark_picture():
    head, features, dark = ColourHead(4), torch.randn(1, 4, 2, 2), torch.full((1, 3, 8, 8), -0.9)
    optimiser = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        head(features, dark).backward()
        optimiser.step()
    assert head(features, dark) < 1e-4


def test_one_update_moves_the_key_encoder_by_0_004_and_queues_the_keys():
    encoder = small()
    moco, keys = MoCo(encoder, 16, 0.996), units(4, 128).float()
    before = moco.momentum_encoder.projection.bias.clone()
    with torch.no_grad():
        encoder.projection.bias += 1
    moco(keys, keys)
    moco.update(encoder)
    torch.testing.assert_close(moco.momentum_encoder.projection.bias, before + 0.004)
    assert torch.equal(moco.queue[:4], keys)
    assert len(moco.queue) == 16
    assert all(any(torch.equal(stored, key) for key in keys) for stored in encoder.dictionary[:4])


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50"])
def test_a_patchs_feature_ignores_its_batch_mates_even_in_training(backbone):
    encoder, y = PatchEncoder(backbone).train(), torch.rand(3, 3, 64, 64)
    torch.testing.assert_close(encoder.keys(y)[:1], encoder.keys(y[:1]), atol=1e-4, rtol=0)


def test_query_and_key_views_show_the_same_places_of_x_and_y(photos):
    rng = np.random.default_rng(0)
    stream = Pairs(Photos(photos), {("benchmark", "none"): 1}, size=96).stream(3, lambda: "cpu")
    x, y = turned(stream.draw(0, rng))
    assert (y - x).std() == pytest.approx(0.02, rel=0.05)  # the same place, turn and colours
    queries, keys = PatchEncoder("small").views(x, 1 - x, [rng] * 3)
    assert queries.shape == (12, 3, 64, 64)
    torch.testing.assert_close(keys, 1 - queries)  # the same places, each of its own picture


@pytest.mark.parametrize("index", range(8))
def test_turns_are_undone(index):
    x = torch.rand(3, 5)
    assert torch.equal(undo_dihedral(dihedral(x, index), index), x)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(8, 40), st.floats(0.2, 1))
def test_patches_cover_every_pixel(height, width, size, share):
    numbers = torch.arange(height * width).view(1, 1, height, width)
    assert len(cut_patches(numbers, size, int(share * size)).unique()) == height * width


def test_the_papers_grid_has_49_patches():
    assert cut_patches(torch.zeros(1, 3, 256, 256), 64, 32).shape == (1, 49, 3, 64, 64)


def test_the_benchmark_lies_within_the_shipped_encoders_training_ranges():
    for run in load_encoder(shipped_encoder()).history:
        ranges = run["ranges"]["wide"]
        for name, wanted in json.loads(json.dumps(asdict(BENCHMARK))).items():
            if isinstance(wanted, list):
                assert ranges[name][0] <= wanted[0] <= wanted[1] <= ranges[name][1], name


def test_the_paper_toys_gradient_is_that_of_its_log_density():
    x_t, y, true = toy.paper_toy(np.array([3]), np.array([200]), np.random.default_rng(0))
    blur, variance = Convolution(toy.toy_kernel(3)), 1 - alpha_bars()[200].item()
    expected = gradient(lambda x: -(y - blur(x)).square().sum() / (2 * variance), x_t)
    torch.testing.assert_close(true, expected, atol=1e-4, rtol=1e-4)


def test_the_gaussian_toys_gradient_obeys_steins_identities():
    # For g = ∇ log p(y | x_t): E[g·x_t] = 0, and E[|g|²] = −E[div g], the Fisher information.
    count, rng = 40, np.random.default_rng(0)
    x_t, _, true = toy.gaussian_toy(np.zeros(count, int), np.full(count, 50), rng)
    assert F.cosine_similarity(true.flatten(), x_t.flatten(), 0).abs() < 0.005
    alpha_bar, power = alpha_bars()[50], toy.gaussian_spectrum()
    gains = torch.fft.rfft2(toy.toy_kernel(0), (96, 96)).abs() ** 2
    posterior = 1 / (1 / power + gains / toy.GAUSSIAN_NOISE**2)
    fisher = 1 / (alpha_bar * posterior + 1 - alpha_bar) - 1 / (alpha_bar * power + 1 - alpha_bar)
    assert true.square().mean() == pytest.approx(torch.fft.irfft2(fisher)[0, 0].item(), rel=0.03)
