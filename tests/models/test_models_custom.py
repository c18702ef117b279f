"""Models as users write them."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import stats
from jax.scipy.special import betainc
from scipy.special import expit, log_softmax, softmax

import jaxglm as jg
from jaxglm.models import derived

ETA = np.array([-40, -3, 0, 0.5, 40])
LOGISTIC = expit(ETA), expit(ETA) * expit(-ETA)
POISSON = np.exp(ETA), np.exp(ETA)
GAMMA = np.exp(ETA), np.ones(5)

# name: the NLL, then its mean and its information at ETA
WRITTEN = {
    "softplus": (lambda e, y: jax.nn.softplus(e) - y * e, *LOGISTIC),
    "optax": (optax.sigmoid_binary_cross_entropy, *LOGISTIC),
    "where": (lambda e, y: -jax.nn.log_sigmoid(jnp.where(y == 1, e, -e)), *LOGISTIC),
    "l2_loss": (optax.l2_loss, ETA, np.ones(5)),
    "norm.logpdf": (lambda e, y: -stats.norm.logpdf(y, e, 2), ETA, np.ones(5) / 4),
    "poisson.logpmf": (lambda e, y: -stats.poisson.logpmf(y, jnp.exp(e)), *POISSON),
    "poisson deviance": (lambda e, y: y * jnp.log(y / jnp.exp(e)) - y + jnp.exp(e), *POISSON),
    "gamma deviance": (lambda e, y: y / jnp.exp(e) - jnp.log(y / jnp.exp(e)), *GAMMA),
    "gamma.logpdf": (lambda e, y: -stats.gamma.logpdf(y, 3, scale=jnp.exp(e) / 3) / 3, *GAMMA),
    "ten trials": (lambda e, y: 10 * jg.special.softplus(e) - y * e, *np.multiply(10, LOGISTIC)),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_mean_and_information_follow_however_the_nll_is_written(name):
    nll, mean, information = WRITTEN[name]
    likelihood = jg.Model(nll).traced()

    def both(u):
        return derived.mean(likelihood, u), derived.information(likelihood, u)[0, 0]

    with jax.enable_x64(True):
        got = jax.jit(jax.vmap(both))(ETA[:, None])
    np.testing.assert_allclose(got, [mean, information], 1e-12, atol=1e-70)


@pytest.mark.parametrize(
    "nll",
    [
        optax.huber_loss,
        lambda e, y: -stats.t.logpdf(y, 4, e),
        lambda e, y: -jnp.log(betainc(2.0, y + 1, jax.nn.sigmoid(e))),
    ],
)
def test_a_mean_that_cannot_be_derived_must_be_declared(nll):
    with pytest.raises(ValueError, match=r"Model\(nll, mean=\.\.\.\)"):
        jg.Model(nll).mean(ETA)
    np.testing.assert_allclose(jg.Model(nll, mean=lambda e: 2 * e).mean(ETA), 2 * ETA)


def test_an_nll_that_is_affine_only_at_its_start_has_no_mean():
    model = jg.Model(lambda e, y, power: abs(y - e) ** power, extra={"power": 2.0})
    with pytest.raises(ValueError, match="no mean"):
        model.mean(ETA, power=1.5)


def test_the_textbook_cross_entropy_has_a_mean_where_it_rounds_to_nan():
    def nll(eta, y):
        p = 1 / (1 + jnp.exp(-eta))
        return -y * jnp.log(p) - (1 - y) * jnp.log(1 - p)

    np.testing.assert_allclose(jg.Model(nll).mean(20 * ETA), expit(20 * ETA), 1e-12)


def test_a_declared_mean_does_not_enter_the_information():
    likelihood = jg.Model(WRITTEN["gamma deviance"][0], mean=lambda e: 7 * e).traced()
    with jax.enable_x64(True):
        got = jax.jit(derived.information)(likelihood, np.ones(1))
    np.testing.assert_allclose(got, 1)


def test_two_classes_with_an_extra_have_a_scalar_mean():
    model = jg.Model(lambda e, y, a: jg.special.softplus(a * e) - y * a * e, extra={"a": 1.0})
    np.testing.assert_allclose(model.mean(ETA, a=2.0), expit(2 * ETA))


def indexed(logits, y):
    return -jax.nn.log_softmax(logits)[y]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jg.Model(lambda e, y: np.exp(e) - y * e), "nll passes its arguments to NumPy"),
        (jg.Model(lambda e, y: math.exp(e) - y * e), "nll passes its arguments to NumPy"),
        (jg.Model(lambda e, y: e if y == 1 else -e), "nll branches on a value"),
        (jg.Model(lambda e, y: max(e, 0) - y * e), "nll branches on a value"),
        (jg.Model(optax.l2_loss, valid=lambda y: 0 < y < 1), "valid branches on a value"),
        (jg.Model(optax.l2_loss, mean=np.exp), "mean passes its arguments to NumPy"),
        (jg.Model(indexed, predictors=3), "declare the classes"),
        (jg.Model(optax.softmax_cross_entropy_with_integer_labels, predictors=3), "the classes"),
        (jg.Model(lambda e, y: e[0] - y), "declares predictors="),
        (jg.Model(lambda e, y, scale: e - y), "missing 1 required.*scale"),
        (jg.Model(lambda e, y: e - y, predictors=2), r"scalar for one row, not shape \(2,\)"),
        (jg.Model(lambda e, y: None), "scalar for one row, not None"),
    ],
)
def test_an_nll_that_cannot_be_traced_says_why(model, message):
    with pytest.raises(ValueError, match=message):
        model.traced()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"predictors": 0}, "predictors must be"),
        ({"extra": {"a": np.nan}}, "finite start"),
        ({"classes": 3, "responses": 2}, "one response"),
        ({"classes": "abc"}, "list of labels"),
        ({"predictors": 2, "predictor_names": ["a"]}, "2 names"),
    ],
)
def test_bad_declarations_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        jg.Model(optax.l2_loss, **keywords)


LOGITS = np.random.default_rng(0).normal(size=(2, 4, 3))
LABELS = np.array([[0, 1, 2, 1], [2, 0, 0, 1]])
LOSSES = -np.take_along_axis(log_softmax(LOGITS, -1), LABELS[..., None], -1)[..., 0]


@pytest.mark.parametrize(
    "model",
    [
        jg.softmax(3),
        jg.Model(indexed, predictors=3, classes=3),
        jg.Model(lambda e, y: indexed(e, y.astype(int)), predictors=3),
    ],
    ids=["built in", "declared", "inferred"],
)
def test_softmax_over_leading_dimensions_never_clamps_a_label(model):
    np.testing.assert_allclose(model.nll(LOGITS, LABELS), LOSSES)
    np.testing.assert_allclose(model.mean(LOGITS), softmax(LOGITS, -1))
    assert np.isnan(model.nll(LOGITS, np.resize([3, -1, 0.5, np.nan], (2, 4)))).all()


def test_a_binary_nll_refuses_what_is_no_proportion_unless_it_only_compares():
    y = [0, 0.5, 1, 2, -1]
    assert np.isnan(jg.Model(WRITTEN["softplus"][0]).nll(ETA, y)).tolist() == [0, 0, 0, 1, 1]
    assert np.isfinite(jg.Model(WRITTEN["where"][0]).nll(ETA, y)).all()


def test_softmax_takes_one_logit_fewer_and_labels():
    eta = LOGITS[..., :2] - LOGITS[..., 2:]
    names = np.array(["b", "a", "c"])
    np.testing.assert_allclose(jg.softmax(classes=names).nll(eta, names[LABELS]), LOSSES)
    with pytest.raises(ValueError, match="axis of 2"):
        jg.softmax(3).nll(np.zeros(4), 0)


def test_a_two_class_softmax_tells_rows_from_logits():
    model, eta, y = jg.softmax(2), np.array([0.3, -1]), np.array([0, 1])
    want = -np.log(expit([0.3, 1]))
    for logits in (eta, eta[:, None], np.c_[eta + 5, [5, 5]]):
        np.testing.assert_allclose(model.nll(logits, y), want, strict=True)
    np.testing.assert_allclose(model.nll(eta[:1], 0), want[0], strict=True)


def test_losses_pass_through_jit_grad_and_vmap_in_float32():
    model = jg.softmax(classes=[1, 2, 3])
    logits, labels = jnp.asarray(LOGITS[0], jnp.float32), jnp.asarray(LABELS[0] + 1)
    scores = jax.jit(jax.vmap(jax.grad(model.nll)))(logits, labels)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, softmax(LOGITS[0], -1) - np.eye(3)[LABELS[0]], 1e-5)


def test_a_closed_over_value_may_change_or_be_traced():
    def mean(trials):
        return jg.Model(lambda e, y: trials * jg.special.softplus(e) - y * e).mean(0.0)

    assert [mean(1), mean(6), jax.jit(mean)(6)] == pytest.approx([0.5, 3, 3])
    assert jax.grad(mean)(6.0) == pytest.approx(0.5)


def test_a_lambda_survives_pickling():
    model = pickle.loads(pickle.dumps(jg.Model(lambda e, y: jnp.exp(e) - y * e)))
    assert model.nll(0, 2) == 1
