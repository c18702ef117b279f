import pickle
import runpy
from itertools import count, pairwise
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import draw

import jaxglm as jg
from jaxglm.data import batches as batching
from jaxglm.data.intake import Data
from jaxglm.data.stream import _Sample

N = 1000
CUTS = (0, 0, 1, 8, 300, 300, 301, 950, N, N)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(batching, "CHUNK", 2**11)


class Source:
    """Ragged batches, some of them empty, and a count of the passes."""

    def __init__(self, *arrays, cuts=CUTS):
        self.arrays, self.cuts, self.passes = arrays, cuts, 0

    def __call__(self):
        self.passes += 1
        return (tuple(a[i:j] for a in self.arrays) for i, j in pairwise(self.cuts))


def streamed(model, batches, **options):
    return jg.fit_stream(model, batches, progress=False, **options)


def assert_same(fit, expected, statistics=("se", "loglik", "deviance", "aic")):
    assert (fit.status, fit.names, fit.n_obs) == (expected.status, expected.names, expected.n_obs)
    assert_array_equal(fit.aliased, expected.aliased)
    assert_array_equal(fit.separated, expected.separated)
    for name in ("params", *statistics):
        assert_allclose(getattr(fit, name), getattr(expected, name), 1e-7, 1e-9, err_msg=name)


def test_sorted_ragged_batches_give_the_fit_in_memory():
    X, y, _ = draw("logistic", N)
    order = np.argsort(y)
    fit, expected = streamed(jg.logistic(), Source(X[order], y[order])), jg.fit(jg.logistic(), X, y)
    assert_same(fit, expected)
    assert_allclose(fit.predict(X), expected.predict(X), rtol=1e-7)
    assert pickle.loads(pickle.dumps(fit)).aic == fit.aic
    assert "intercept" in str(fit.summary())


@pytest.mark.parametrize("model", [jg.gaussian(), jg.gamma()], ids=repr)
def test_weights_an_offset_and_a_dispersion(model, rng):
    X = rng.normal(size=(N, 3))
    weights, offset = rng.integers(0, 4, N), rng.normal(0, 0.2, N)
    y = rng.gamma(3, np.exp(0.3 * X[:, 0] + offset))
    weights[256:512] = 0
    X[weights == 0], y[weights == 0] = np.nan, -1
    fit = streamed(model, Source(X, y, weights, offset), cov="HC1")
    assert_same(fit, jg.fit(model, X, y, weights=weights, offset=offset, cov="HC1"))
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X)


def test_a_dependent_column_and_separation_are_found():
    X, y, _ = draw("logistic", N)
    X[:, 1], X[:, 2] = 2 * X[:, 0], (np.arange(N) > 990) & (y == 1)
    with pytest.warns(jg.FitWarning) as caught:
        fit, expected = streamed(jg.logistic(), Source(X, y)), jg.fit(jg.logistic(), X, y)
    assert fit.status == jg.Status.SEPARATED
    assert fit.aliased.tolist() == [False, False, True, False]
    assert_same(fit, expected)
    assert [str(w.message) for w in caught[:2]] == [str(w.message) for w in caught[2:]]


def test_a_lasso():
    X, y, _ = draw("logistic", N)
    fit = streamed(jg.logistic(), Source(X, y), penalty=jg.Lasso(0.08))
    assert_same(fit, jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.08)), ["loglik"])
    assert 0 < np.count_nonzero(fit.coef) < 3


def test_a_long_stream_takes_few_passes_and_brings_no_new_shapes(rng):
    def run(n):
        X, y, _ = draw("logistic", n)
        source = Source(X, y, cuts=[0, *np.sort(rng.integers(n, size=40)), n])
        assert streamed(jg.logistic(), source).converged
        return source.passes

    compiled = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    run(5000)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert run(10_000) <= 7
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert set(compiled) <= {"jit(step)"}  # which sees no rows


def test_the_sample_is_bounded_and_even():
    sample, n = _Sample(512), 100_000
    for start in range(0, n, 250):
        rows = np.arange(start, start + 250)
        sample.add(Data(rows[:, None], rows), start)
        assert len(sample) <= 512
    rows = sample.joined().y
    assert_array_equal(rows[:390] // 256, np.arange(390))
    assert np.bincount(rows % 4).min() > 70


def test_other_containers_give_the_same_fit():
    X, y, _ = draw("logistic", N)
    X = X.astype(np.float32)
    expected = streamed(jg.logistic(), Source(X.astype(float), y))

    def reusing_a_buffer():
        buffer = np.empty((100, 3))
        for start in range(0, N, 100):
            buffer[:] = X[start : start + 100]
            yield {"X": buffer, "y": y[start : start + 100]}

    for batches in (
        reusing_a_buffer,
        [([], []), (X.tolist(), y.tolist())],
        Source(sp.csr_array(X), y.astype(bool)),
        lambda: [(jax.numpy.asarray(X), y.astype(int))],
    ):
        assert_array_equal(streamed(jg.logistic(), batches).params, expected.params)


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(["low", "unused", "mid", "high"])])
def test_frames_have_the_levels_of_all_their_batches(dtype):
    X, y, _ = draw("logistic", N)
    level = pd.Series(np.repeat(["mid", "low", "high"], [400, 560, 40]), dtype=dtype)
    frame, y = pd.DataFrame({"x": X[:, 0], "level": level}), np.where(y, "yes", "no")

    def batches():
        for number, (part, labels) in enumerate(Source(frame, y)()):
            yield part[["level", "x"]] if number > 3 else part, labels

    fit, expected = streamed(jg.logistic(), batches), jg.fit(jg.logistic(), frame, y)
    assert_same(fit, expected)
    assert_array_equal(fit.predict(frame, kind="class"), expected.predict(frame, kind="class"))


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [
        (0, np.nan, "X must be finite, but row 399 of batch 6, column 0 is NaN"),
        (1, 2, "y must be .* but row 399 of batch 6 is 2"),
        (2, -1, "weights must be .* but row 399 of batch 6 is -1"),
    ],
)
def test_a_bad_value_is_named_by_batch_and_row_in_the_first_pass(array, value, message):
    arrays = [*draw("logistic", N)[:2], np.ones(N)]
    arrays[array][700] = value
    source = Source(*arrays)
    with pytest.raises(ValueError, match=message):
        streamed(jg.logistic(), source)
    assert source.passes == 1


def test_bad_batches_are_named():
    X, y, _ = draw("logistic", N)
    for batches, message in [
        ([(X, y), (X[:, :2], y)], "batch 1: X has 2 columns, after 3"),
        ([(X, y), (X, y[1:])], "batch 1: y must have shape"),
        ([(X, y), (X[:0], y)], "batch 1: X has no rows"),
        ([(X, y), (X, y, y)], "batch 1: weights must be given in every batch or in none"),
        ([(X, y), (X, np.where(y, "a", "b"))], "batch 1: y must hold the same kind"),
        ([(X, y), (pd.DataFrame(X), y)], "batch 1: X must be a frame in every batch"),
        ([X], r"batch 0: a batch must be \(X, y\)"),
        ([{"X": X, "y": y, "weight": y}], "with the keys"),
        ([(X[:0], y[:0])], "no rows"),
        ([(X, y, 0 * y)], "weights are all zero"),
        (iter([(X, y)]), "a function that returns a new iterator"),
    ]:
        with pytest.raises(ValueError, match=message):
            streamed(jg.logistic(), batches)


def test_options_are_refused_before_the_rows_are_read():
    def batches():
        yield draw("logistic", N)[:2]
        raise AssertionError("read too far")

    with pytest.raises(ValueError, match="cov must be"):
        streamed(jg.logistic(), batches, cov="robust")
    with pytest.raises(ValueError, match="needs its rows in memory"):
        streamed(jg.logistic(), batches, solver=jg.GradientDescent(0.1))
    with pytest.raises(ValueError, match="nothing in it can be traced"):
        jax.jit(lambda alpha: streamed(jg.logistic(), batches, penalty=jg.Ridge(alpha)))(1.0)


def test_a_source_that_changes_is_an_error():
    X, y, _ = draw("logistic", N)
    nudged, flipped = X.copy(), X.copy()
    nudged[777, 1], flipped[5, :2] = np.nextafter(X[777, 1], 9), -X[5, :2]
    for later, message in [
        ((X[1:], y[1:]), "999 rows, and the first gave 1,000"),
        ((np.vstack([X, X]), np.append(y, y)), "more than the 1,000 rows"),
        ((nudged, y), "other values"),
        ((flipped, y), "other values"),
        ((X, y[::-1]), "other values"),
    ]:
        passes = iter([[(X, y)], [(X, y)], [later]])
        with pytest.raises(ValueError, match=message):
            streamed(jg.logistic(), passes.__next__)
    spent = Source(X, y)()
    with pytest.raises(ValueError, match=r"a new iterator .* gave 0 rows"):
        streamed(jg.logistic(), lambda: spent)


def test_a_later_pass_may_cut_and_order_the_rows_otherwise(rng):
    X, y, _ = draw("logistic", N)
    sizes = count(2)

    def batches():
        return [(X[rows], y[rows]) for rows in np.array_split(rng.permutation(N), next(sizes))]

    assert_same(streamed(jg.logistic(), batches), streamed(jg.logistic(), Source(X, y)))


def test_the_source_runs_in_the_callers_precision():
    X, y, _ = draw("logistic", N)
    seen = set()

    def batches():
        for batch in Source(X, y)():
            seen.add(jax.config.jax_enable_x64)
            yield batch

    streamed(jg.logistic(), batches)
    assert seen == {False}


def test_the_progress_bar(capsys):
    source = Source(*draw("logistic", N)[:2])
    jg.fit_stream(jg.logistic(), source)
    shown = capsys.readouterr()
    assert f"pass {source.passes}" in shown.err
    assert "/1.00k" in shown.err
    assert not shown.out
    streamed(jg.logistic(), source)
    assert not capsys.readouterr().err


def test_the_parquet_example(monkeypatch, tmp_path):
    monkeypatch.undo()
    example = runpy.run_path(str(Path(__file__).parents[2] / "scripts/examples/parquet_stream.py"))
    example["write_claims"](tmp_path / "claims.parquet", 70_000)
    fit = example["fit_claims"](tmp_path / "claims.parquet")
    assert fit.names == ("intercept", "age", "region[north]", "region[west]")
    assert fit.n_obs == 70_000
    assert (np.abs(fit.params - [-0.5, -0.02, 0.3, -0.2]) < 3 * fit.se).all()
