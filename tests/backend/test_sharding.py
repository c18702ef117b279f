"""JAX fixes its devices when it starts, so these checks run in a process of their own."""

import math
import os
import re
import subprocess
import sys
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from problems import draw, with_ones

import jaxglm as jg

N, DEVICES = 4000, 4
COLLECTIVE = (
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)[-a-z]*\("
)


def test_sharded_rows_are_fitted_where_they_are(tmp_path):
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(DEVICES),
        "JAX_ENABLE_X64": "1",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # those of machine code, not the partitioning
        "JAX_ENABLE_COMPILATION_CACHE": "0",
        "XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    run = subprocess.run(
        [sys.executable, __file__], env=os.environ | settings, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    # Every program that was compiled, the rare stages and the statistics included.
    sizes = [
        (math.prod(map(int, re.findall(r"\d+", shape))), path.name)
        for path in tmp_path.glob("*after_optimizations.txt")
        for shapes in re.findall(COLLECTIVE, path.read_text())
        for shape in re.findall(r"\[([\d,]*)\]", shapes)
    ]
    assert len(sizes) > 20
    assert max(sizes)[0] <= 64 < N / DEVICES, max(sizes)


def statistics(model, X, y, **options):
    fit = jg.fit(model, X, y, **options)
    return fit.estimate.status, fit.params, fit.se, fit.loglik, fit.deviance, fit.predict(X)


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-7, atol=1e-9)
    assert found[-1].sharding.shard_shape((N,)) == (N // DEVICES,)


def check_every_way_to_call(explicit, auto):
    X, y, _ = draw("gaussian", N)
    model, weights = jg.gaussian(), 1.0 + np.arange(N) % 3
    expected = statistics(model, X, y, weights=weights)

    def call(X, y):
        return statistics(model, X, y, weights=weights)

    for mesh in (explicit, auto):
        rows, responses = jax.device_put((X, y), NamedSharding(mesh, PartitionSpec("rows")))
        for scope in (nullcontext, lambda mesh=mesh: jax.set_mesh(mesh)):
            with scope():
                assert_same(call(rows, responses), expected)
                assert_same(call(rows, y), expected)
                assert_allclose(call(X, y)[1], expected[1])
                fit = jg.fit(model, rows, y, weights=weights)
                assert_allclose(rows @ fit.coef + fit.intercept, expected[-1], atol=1e-9)
                assert "intercept" in str(fit)
                jax.jit(call).lower(rows, responses)
    # A traced fit is slow to compile. An Explicit one becomes an Auto one, so it stands for both.
    rows, responses = jax.device_put((X, y), NamedSharding(explicit, PartitionSpec("rows")))
    assert_same(jax.jit(call)(rows, responses), expected)


def check_rare_stages(mesh):
    X, y, _ = draw("logistic", N)
    X[:, 1], X[:, 2] = 2 * X[:, 0], (np.arange(N) > 3900) & (y == 1)
    rows = jax.device_put(X, NamedSharding(mesh, PartitionSpec("rows")))
    with pytest.warns(jg.FitWarning):
        found, expected = (statistics(jg.logistic(), matrix, y) for matrix in (rows, X))
    assert found[0] == jg.Status.SEPARATED
    assert_same(found, expected)


def check_the_other_results(mesh):
    X, y, _ = draw("gaussian", N)
    rows = jax.device_put(X, NamedSharding(mesh, PartitionSpec("rows")))
    with jax.set_mesh(mesh):
        fit, expected = (jg.fit(jg.gaussian(), matrix, y, cov="HC3") for matrix in (rows, X))
        assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-7)
        assert_allclose(fit.residuals(), expected.residuals(), atol=1e-9)
        assert_allclose(fit.null_deviance, expected.null_deviance, rtol=1e-9)
        assert_allclose(
            jax.grad(lambda params: jg.nll(jg.gaussian(), params, rows, y))(jnp.zeros(4)),
            -with_ones(X).T @ y,
        )

        def slope(alpha, rows):
            return jg.fit(jg.gaussian(), rows, y, penalty=jg.Ridge(alpha)).coef[0]

        assert jax.jit(jax.grad(slope)).lower(0.1, rows).out_info.shape == ()
    X[3210, 1] = np.nan
    with pytest.raises(ValueError, match="row 3210, column 1 is NaN"):
        jg.fit(jg.gaussian(), jax.device_put(X, rows.sharding), y)


def check_an_nll_that_reads_an_array_of_the_mesh(mesh):
    X, y, _ = draw("gaussian", N)
    with jax.set_mesh(mesh):
        rows, scale = jax.device_put(X, PartitionSpec("rows")), jnp.full((), 2.0)
        fit = jg.fit(lambda eta, y: (y - scale * eta) ** 2, rows, y)
        assert_allclose(2 * fit.params, jg.fit(jg.gaussian(), X, y).params, rtol=1e-8)


if __name__ == "__main__":
    explicit = jax.make_mesh((DEVICES,), ("rows",))
    check_every_way_to_call(explicit, Mesh(explicit.devices, explicit.axis_names))
    check_rare_stages(explicit)
    check_the_other_results(explicit)
    check_an_nll_that_reads_an_array_of_the_mesh(explicit)
