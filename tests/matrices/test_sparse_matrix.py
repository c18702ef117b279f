"""The arithmetic of sparse and coded matrices, against NumPy's on the dense ones."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jaxglm.matrices.categorical import Mixed

from jaxglm.matrices import tiers
from jaxglm.matrices.sparse import from_scipy


def with_lengths(lengths, columns, seed=0):
    rng = np.random.default_rng(seed)
    indices = np.concatenate([rng.choice(columns, k, replace=False) for k in lengths])
    bounds = np.r_[0, np.cumsum(lengths)]
    return sp.csr_array((rng.normal(size=len(indices)), indices, bounds), (len(lengths), columns))


def uneven():
    lengths = np.random.default_rng(1).integers(0, 4, 700)
    lengths[[5, 300, 301, 699]], lengths[100:400:7] = 60, 10
    X = with_lengths(lengths, 60)
    return from_scipy(X), X.toarray()


def coded():
    rng = np.random.default_rng(2)
    numeric, codes = rng.normal(size=(700, 2)), rng.integers(-1, [4, 1, 9], (700, 3), np.int32)
    a, b, c = (codes[:, [j]] == np.arange(width) for j, width in enumerate([4, 1, 9]))
    dense = np.c_[c, numeric[:, 1], a, numeric[:, 0], b]
    return Mixed(numeric, codes, [14, 9], [(10, 4), (15, 1), (0, 9)]), dense


@jax.jit
def products(block, keep, coefs, vectors):
    block = block.centred(0 * coefs[0], keep)
    sums = block.matmul(coefs), block.rmatmul(vectors), block.gram(vectors[0])
    return *sums, block.matmul(coefs[:1]), block.rmatmul(vectors[:1]), block.moments()[1:]


def assert_acts_as(block, dense):
    rng = np.random.default_rng(3)
    keep = rng.random(len(dense)) < 0.9
    X, coefs = dense * keep[:, None], rng.normal(size=(2, dense.shape[1]))
    v = rng.normal(size=(2, len(dense)))
    moments = [(X**2).sum(0), np.abs(X).sum(0)]
    expected = coefs @ X.T, v @ X, X.T * v[0] @ X, coefs[:1] @ X.T, v[:1] @ X, moments
    for got, right in zip(products(block, keep, coefs, v), expected, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-11)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("make", [uneven, coded])
def test_windows_and_samples_act_as_dense_rows(make, monkeypatch):
    monkeypatch.setattr(tiers, "_TRIFLE", 0)
    monkeypatch.setattr(tiers, "least_block", lambda *_: 128)
    X, dense = make()
    matrix, dense = jax.device_put(X.placed(np.dtype(float), 768)), np.pad(dense, ((0, 68), (0, 0)))
    window = jax.jit(lambda matrix, start: matrix.window(start, 128))
    for start in (0, 173, 174, 299, 640):
        assert_acts_as(window(matrix, start), dense[start : start + 128])
    rows = np.r_[699, 301, np.random.default_rng(4).permutation(300)]
    sample = jax.jit(lambda matrix: matrix.take(rows))(matrix)
    for start in (0, 174):
        assert_acts_as(window(sample, start), dense[rows][start : start + 128])


@pytest.mark.parametrize("make", [uneven, coded])
def test_picking_rows_and_columns(make):
    X, dense = make()
    mask = np.arange(700) % 3 > 0
    for rows, columns in [
        (mask, slice(None)),
        ([7, 7, 2], [3, 1, 1, 14, 9, 11, 13]),
        (slice(9), [9]),
    ]:
        picked, right = X[rows][:, columns], dense[rows][:, columns]
        assert picked.shape == X[rows, columns].shape == right.shape
        matrix = picked.placed(np.dtype(float), len(right))
        read = jax.jit(lambda m: m.window(0, m.shape[0]).matmul(jax.numpy.eye(m.shape[1])).T)
        np.testing.assert_array_equal(read(matrix), right)


@pytest.mark.parametrize("order", ["even", "one full row", "crowded", "sorted", "heavy tail"])
def test_padding_follows_the_non_zeros(order):
    rng, n, columns = np.random.default_rng(5), 400_000, 50_000
    lengths = rng.poisson(10, n)
    if order == "one full row":
        lengths[1234] = columns
    elif order == "crowded":
        lengths[1000:1100] = columns
    elif order != "even":
        lengths = np.minimum(rng.pareto(1.2, n) * 5, columns).astype(int)
        lengths = np.sort(lengths) if order == "sorted" else lengths
    layout = tiers.layout_for(lengths, columns)
    block = min(layout.block, n)
    stored = sum(layout.room(tier, block) * tier.width for tier in layout.tiers)
    assert stored * -(-n // block) < 4 * lengths.sum()
    assert len(layout.tiers) <= 10
    for tier in layout.tiers:
        running = np.r_[0, tier.holds(lengths).cumsum()]
        assert (running[block:] - running[:-block]).max() <= layout.room(tier, block)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_format_and_type(format, dtype):
    dense = np.array([[0, 0, 0, 0], [3, 0, 0, 1], [0, 0, 2, 7]]).astype(dtype)
    for kind in (sp.csr_array, sp.csr_matrix):
        X = from_scipy(kind(dense).asformat(format))
        np.testing.assert_array_equal(X.csr.toarray(), dense)
        assert X.placed(np.dtype(float), 64).values.flat.dtype == float


def test_duplicates_are_summed_in_a_copy():
    parts = (
        np.array([1.0, 2, 4, 8]),
        np.array([2, 0, 2, 1], np.int32),
        np.array([0, 3, 3, 4], np.int32),
    )
    X = sp.csr_array(tuple(part.copy() for part in parts), (3, 3))
    np.testing.assert_array_equal(from_scipy(X).csr.data, [2, 5, 8])
    for now, before in zip((X.data, X.indices, X.indptr), parts, strict=True):
        np.testing.assert_array_equal(now, before)


def test_what_is_no_real_matrix_is_refused():
    with pytest.raises(ValueError, match="real numbers, not complex128"):
        from_scipy(sp.csr_array(np.eye(2) * 1j))
    with pytest.raises(ValueError, match=r"shape \(rows, columns\), not \(3,\)"):
        from_scipy(sp.coo_array(np.ones(3)))
