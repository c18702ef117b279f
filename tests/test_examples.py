"""Each script in scripts/examples runs, and shows what it says that it shows."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "scripts" / "examples"


def run(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def test_the_bootstrap_agrees_with_the_sandwich():
    example = run("bootstrap")
    assert example.converged.sum() == 10_000
    assert_allclose(example.bootstrap_se, example.sandwich_se, rtol=0.1)


def test_tuning_finds_the_best_ridge_strength():
    example = run("tune_ridge")
    loss, found = example.validation_loss, example.log_alpha
    assert all(loss(found)[0] < loss(found + shift)[0] for shift in (-0.2, 0.2))
    difference = (loss(found + 1.05)[0] - loss(found + 0.95)[0]) / 0.1
    assert_allclose(loss(found + 1)[1], difference, rtol=5e-3)


def test_influence_finds_the_outlier():
    example = run("influence")
    assert example.row == 17
    assert_allclose(example.influence[17], example.refitted, rtol=0.1)


def test_the_network_learns_through_its_head():
    losses = run("network_head").losses
    assert losses[-1] < losses[0] - 0.1


def test_the_posterior_is_near_the_normal_approximation():
    example = run("sampler")
    fit, draws = example.fit, example.draws
    assert (abs(draws.mean(axis=0) - fit.params) < 0.2 * fit.se).all()
    assert_allclose(draws.std(axis=0), fit.se, rtol=0.1)
