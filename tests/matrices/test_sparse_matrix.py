"""The arithmetic of sparse and coded matrices, against NumPy's on the dense ones."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from jaxglm.matrices.dense import Dense
from jaxglm.matrices.matrix import Centres
from jaxglm.matrices.sparse import Sparse

from_scipy = Sparse.from_scipy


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
    factors = dict(zip([10, 15, 0], codes.T, strict=True))
    return Sparse.from_factors(700, 16, {9: numeric[:, 1], 14: numeric[:, 0]}, factors), dense


def plain():
    dense = coded()[1]
    return Dense(dense), dense


def products(matrix, centres, keep, coefs, vectors):
    design = matrix.design(centres, keep)
    one = design.matmul(coefs[:1]), design.rmatmul(vectors[:1]), design.gram(vectors[0])
    many = design.matmul(coefs), design.rmatmul(vectors), design.gram(vectors)
    return *one, *many, matrix.moments(keep)[1:]


def assert_acts_as(matrix, dense, products):
    rng = np.random.default_rng(3)
    keep, centres = rng.random(len(dense)) < 0.9, np.where(dense.all(axis=0), 0.5, 0)
    X, kept = np.c_[np.ones(len(dense)), dense - centres], dense[keep]
    coefs, v = rng.normal(size=(7, X.shape[1])), rng.normal(size=(7, len(X))) * keep
    results = [coefs @ X.T, v @ X, X.T * v[:, None] @ X]
    moments = [(kept**2).sum(0), np.abs(kept).sum(0)]
    expected = [results[0][:1], results[1][:1], results[2][0], *results, moments]
    found = [*products(matrix, Centres(centres, False), keep, coefs, v)]
    for at in (0, 3):  # the η of a row that is not kept may be anything
        found[at], expected[at] = found[at][:, keep], expected[at][:, keep]
    for got, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-11)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["host", "traced"])
def route(request):
    """What places a matrix, and what runs a function of one."""
    if request.param == "host":
        return (lambda X: X), (lambda fn: fn)
    return (lambda X: X.on_device(float)), jax.jit


@pytest.mark.parametrize("make", [uneven, coded, plain])
def test_windows_and_samples_act_as_dense_rows(make, route):
    (X, dense), (placed, run) = make(), route
    window, multiply = run(lambda matrix, start: matrix.window(start, 128)), run(products)
    for start in (0, 173, 174, 299, 572):
        assert_acts_as(window(placed(X), start), dense[start : start + 128], multiply)
    rows = np.r_[699, 301, np.random.default_rng(4).permutation(300)]
    sample = run(lambda matrix: matrix.take(rows))(placed(X))
    for start in (0, 174):
        assert_acts_as(window(sample, start), dense[rows][start : start + 128], multiply)


@pytest.mark.parametrize("make", [uneven, coded, plain])
def test_picking_rows_and_columns(make, route):
    (X, dense), (placed, run) = make(), route

    @run
    def read(matrix, rows, columns):
        centres = Centres(np.zeros(len(columns)), False)
        design = matrix.take(rows).select(columns).design(centres, np.ones(len(rows), bool))
        return design.matmul(np.eye(len(columns) + 1)[1:]).T

    for rows, columns in [
        (np.flatnonzero(np.arange(700) % 3), np.arange(dense.shape[1])),
        (np.array([7, 5, 2]), np.array([1, 3, 9, 11, 13, 14])),
        (np.arange(9), np.array([9])),
    ]:
        np.testing.assert_array_equal(read(placed(X), rows, columns), dense[rows][:, columns])


@pytest.mark.parametrize("order", ["even", "one full row", "crowded", "sorted", "heavy tail"])
def test_padding_follows_the_non_zeros(order):
    rng, n, columns = np.random.default_rng(5), 40_000, 5_000
    lengths = rng.poisson(10, n)
    if order == "one full row":
        lengths[1234] = columns
    elif order == "crowded":
        lengths[1000:1100] = columns
    elif order != "even":
        lengths = np.minimum(rng.pareto(1.2, n) * 5, columns).astype(int)
        lengths = np.sort(lengths) if order == "sorted" else lengths
    bounds = np.r_[0, lengths.cumsum()]
    indices = np.arange(bounds[-1]) - bounds[:-1].repeat(lengths)
    X = from_scipy(sp.csr_array((np.ones(bounds[-1]), indices, bounds), (n, columns)))
    matrix, longest = X.on_device(float), np.sort(np.diff(X.csr.indptr))[::-1] + len(X.dense_at)
    assert len(matrix.values) < 1.25 * longest.sum()
    for power, room in enumerate(matrix.room):
        assert longest[: 2**power].sum() <= room < 1.25 * longest[: 2**power].sum()


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_format_and_type(format, dtype):
    dense = np.array([[0, 0, 0, 0], [3, 0, 0, 1], [0, 0, 2, 7]]).astype(dtype)
    for kind in (sp.csr_array, sp.csr_matrix):
        X = from_scipy(kind(dense).asformat(format))
        np.testing.assert_array_equal(X.toarray(), dense)
        assert X.csr.dtype == float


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
