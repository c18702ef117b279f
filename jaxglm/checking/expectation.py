"""The expected curvature of a row by quadrature, for an NLL whose mean does not give it away."""

import numpy as np
from scipy.special import expit, gammaln

from .model_target import ModelTarget

_NODES = np.linspace(-1, 1, 6001)


def expected_curvature(target: ModelTarget, u: np.ndarray) -> np.ndarray:
    """E[W] at the local parameters `u`, flat, or NaN if no distribution of y is found.

    An NLL may leave out terms in y alone, so several measures are tried. One is accepted only
    if it makes the NLL a likelihood: its score has mean 0, and variance E[W].
    """
    for y, log_measure in _measures(target, u) if target.form.responses == 1 else []:
        nll, score, curvature = target.by_row(np.tile(u, (len(y), 1)), y)
        log_weight = log_measure - nll
        inside = np.isfinite(log_weight + score.sum(1) + curvature.sum((1, 2)))
        if not inside.any():
            continue
        weight = np.exp(log_weight[inside] - log_weight[inside].max())
        weight, score = weight / weight.sum(), score[inside]
        expected = np.tensordot(weight, curvature[inside], 1)
        spread = np.sqrt(np.diag(expected))
        variance = (score.T * weight) @ score
        is_centred = (abs(weight @ score) < 1e-5 * spread).all()
        if is_centred and (abs(variance - expected) < 1e-5 * np.outer(spread, spread)).all():
            return expected.ravel()
    return np.full(len(u) ** 2, np.nan)


def _measures(target: ModelTarget, u: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Nodes, with the logs of their weights: on the line, the half-line, (0, 1) and the counts."""
    t, counts = 30 * _NODES, np.arange(len(_NODES), dtype=float)
    line = u[0] + np.sinh(2 * t) * 1e-10
    positive, unit, flat = np.exp(3 * t) * (abs(target.y).mean() or 1), expit(t), 0 * t
    return [
        (line, np.log(np.cosh(2 * t))),
        *((positive, power * np.log(positive)) for power in (1, 0, -0.5)),
        *((unit, power * np.log(unit * expit(-t))) for power in (1, 0)),
        *(
            (counts + first, -k * gammaln(counts + first + 1) + flat)
            for first in (0, 1)
            for k in (0, 1)
        ),
    ]
