"""Pieces to write an NLL with: accurate far into the tails, through the second derivative.

Each is compiled under its own name, which is how it appears in a jaxpr. Those that rest on a
long series have derivative rules, so the series is never differentiated. In the others, the
input of an idle branch is masked, since a NaN there would reach the gradient.
"""

from .counts import log_inflated_zero, log_negative_binomial
from .gamma import gammaln_exp, log_gamma_ratio
from .growth import scaled_log1p
from .links import (
    log1mexp,
    log1mexpexp,
    log_cauchy_cdf,
    log_sigmoid,
    log_softmax,
    log_softplus,
    sigmoid,
    softplus,
)
from .normal import log_ndtr
from .products import xexpy, xlog1mexp, xlogy

__all__ = [
    "gammaln_exp",
    "log1mexp",
    "log1mexpexp",
    "log_cauchy_cdf",
    "log_gamma_ratio",
    "log_inflated_zero",
    "log_ndtr",
    "log_negative_binomial",
    "log_sigmoid",
    "log_softmax",
    "log_softplus",
    "scaled_log1p",
    "sigmoid",
    "softplus",
    "xexpy",
    "xlog1mexp",
    "xlogy",
]
