"""Models of measurements."""

import math
from numbers import Real

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from .. import special
from . import draws
from .model import Model
from .parts import INSIDE_UNIT, NON_NEGATIVE, POSITIVE, Support, bind, built_in, nll_for


def _gaussian(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2 / 2


def _gaussian_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return jnp.log(jnp.where(weight > 0, 2 * math.pi * dispersion / weight, 1)) / 2


@built_in
def gaussian() -> Model:
    """Least squares, (y − η)²/2. A row's variance is the dispersion over its weight."""
    return Model(
        _gaussian,
        dispersion=True,
        constant=_gaussian_constant,
        sample=draws.gaussian,
        name="gaussian",
        pure=True,
    )


def _gamma_log(eta: Array, y: Array) -> Array:
    return y * jnp.exp(-eta) + eta


def _gamma_inverse(eta: Array, y: Array) -> Array:
    return y * eta - jnp.log(eta)


def _gamma_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    shape = 1 / dispersion
    return weight * (gammaln(shape) - shape * jnp.log(shape * y) + jnp.log(y))


@built_in
def gamma(link: str = "log") -> Model:
    """y/μ + log μ for y > 0. The link is log or inverse."""
    return Model(
        nll_for(link, {"log": _gamma_log, "inverse": _gamma_inverse}),
        **POSITIVE,
        dispersion=True,
        constant=_gamma_constant,
        sample=bind(draws.gamma, link=link),
        name=f"gamma, {link} link",
        pure=True,
    )


def _inverse_gaussian_log(eta: Array, y: Array) -> Array:
    return jnp.exp(-eta) * (y * jnp.exp(-eta) / 2 - 1)


def _inverse_gaussian_canonical(eta: Array, y: Array) -> Array:
    return y * eta / 2 - jnp.sqrt(eta)


def _inverse_gaussian_inverse(eta: Array, y: Array) -> Array:
    return y * eta**2 / 2 - eta + jnp.where(eta >= 0, 0, jnp.inf)


_INVERSE_GAUSSIAN = {
    "log": _inverse_gaussian_log,
    "1/mu^2": _inverse_gaussian_canonical,
    "inverse": _inverse_gaussian_inverse,
}


def _inverse_gaussian_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * (1 / (dispersion * y) + jnp.log(2 * math.pi * dispersion) + 3 * jnp.log(y)) / 2


@built_in
def inverse_gaussian(link: str = "log") -> Model:
    """y/(2μ²) − 1/μ for y > 0. The link is log, 1/mu^2 or inverse."""
    return Model(
        nll_for(link, _INVERSE_GAUSSIAN),
        **POSITIVE,
        dispersion=True,
        constant=_inverse_gaussian_constant,
        sample=bind(draws.inverse_gaussian, link=link),
        name=f"inverse gaussian, {link} link",
        pure=True,
    )


def _tweedie(eta: Array, y: Array, power: float) -> Array:
    def integral(factor: Array | float, exponent: float) -> Array:
        """Of factor × μ^exponent, over η."""
        return special.xexpy(factor, exponent * eta) / exponent if exponent else factor * eta

    return integral(1, 2 - power) - integral(y, 1 - power)


def _compound_constant(y: Array, weight: Array, dispersion: Array, power: float) -> Array:
    """For a power in (1, 2): the series over the number of claims, of Dunn and Smyth (2005)."""
    shape = (2 - power) / (power - 1)
    log_y = jnp.log(jnp.where(y > 0, y, 1))
    log_z = shape * (log_y - jnp.log(dispersion * (power - 1))) - jnp.log(dispersion * (2 - power))
    peak = lax.stop_gradient(jnp.exp((2 - power) * log_y) / ((2 - power) * dispersion))
    # The terms form a smooth bell. Where it is wide, every stride-th term gives the same sum.
    stride = jnp.maximum(jnp.floor(jnp.sqrt(peak * (power - 1)) / 1.5), 1)
    first = jnp.maximum(jnp.round(peak) - 28 * stride, 1)

    def add_term(i: Array, total: Array) -> Array:
        claims = first + i * stride
        return jnp.logaddexp(total, claims * log_z - gammaln(claims + 1) - gammaln(claims * shape))

    log_sum = lax.fori_loop(0, 64, add_term, jnp.full_like(log_z, -jnp.inf)) + jnp.log(stride)
    return weight * jnp.where(y > 0, log_y - log_sum, 0)


def _normal_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * y**2 / (2 * dispersion) + _gaussian_constant(y, weight, dispersion)


@built_in
def tweedie(power: float) -> Model:
    """μ^(2−p)/(2 − p) − y μ^(1−p)/(1 − p) with the log link, for a variance of φμ^p.

    The power p is at most 0 or at least 1. There is a log-likelihood for p in (1, 2], 0 and 3.
    """
    if not isinstance(power, Real) or not math.isfinite(power) or 0 < power < 1:
        raise ValueError(f"power must be a number that is at most 0 or at least 1, not {power!r}")
    power = float(power)
    constant, sample = {
        0.0: (_normal_constant, draws.log_gaussian),
        1.0: (None, bind(draws.tweedie, power=power)),
        2.0: (_gamma_constant, bind(draws.gamma, link="log")),
        3.0: (_inverse_gaussian_constant, bind(draws.inverse_gaussian, link="log")),
    }.get(power, (None, None))
    if 1 < power < 2:
        constant, sample = bind(_compound_constant, power=power), bind(draws.tweedie, power=power)
    return Model(
        bind(_tweedie, power=power),
        **(Support() if power <= 0 else NON_NEGATIVE if power < 2 else POSITIVE),
        dispersion=True,
        constant=constant,
        sample=sample,
        name=f"tweedie, power {power:g}",
        pure=True,
    )


def _beta(eta: Array, y: Array, log_precision: Array) -> Array:
    log_a = log_precision + special.log_sigmoid(eta)
    log_b = log_precision - special.softplus(eta)
    gammas = special.gammaln_exp(log_a) + special.gammaln_exp(log_b)
    log_beta = gammas - special.gammaln_exp(log_precision)
    return log_beta - jnp.exp(log_a) * jnp.log(y) - jnp.exp(log_b) * jnp.log1p(-y)


def _beta_mean(eta: Array, log_precision: Array) -> Array:
    return special.sigmoid(eta)


def _beta_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * (jnp.log(y) + jnp.log1p(-y))


@built_in
def beta() -> Model:
    """Beta(μφ, (1 − μ)φ) for 0 < y < 1, with μ = σ(η) and the extra `log_precision`, log φ."""
    return Model(
        _beta,
        **INSIDE_UNIT,
        extra={"log_precision": 1.0},
        mean=_beta_mean,
        constant=_beta_constant,
        sample=draws.beta,
        name="beta",
        pure=True,
    )


def _student_t(eta: Array, y: Array, log_scale: Array, log_df: Array | float) -> Array:
    square = ((y - eta) * jnp.exp(-log_scale)) ** 2
    kernel = (1 + jnp.exp(-log_df)) / 2 * special.scaled_log1p(square, log_df)
    return kernel + log_scale - special.log_gamma_ratio(0.5, log_df - math.log(2))


def _location(eta: Array, **extra: Array) -> Array:
    return eta


def _student_t_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * math.log(2 * math.pi) / 2


@built_in
def student_t(df: float | None = None) -> Model:
    """y = η + scale × t, with the extras `log_scale` and, unless `df` is given, `log_df`."""
    if df is not None and not (isinstance(df, Real) and 0 < df < math.inf):
        raise ValueError(f"df must be a positive, finite number or None, not {df!r}")
    fixed: dict[str, float] = {} if df is None else {"log_df": math.log(df)}
    return Model(
        bind(_student_t, **fixed),
        extra={"log_scale": 0.0} | ({} if fixed else {"log_df": 2.0}),
        mean=_location,
        constant=_student_t_constant,
        sample=bind(draws.student_t, **fixed),
        name="student t" if df is None else f"student t, {df:g} df",
        pure=True,
    )
