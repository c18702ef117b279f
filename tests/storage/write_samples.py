"""Write the samples of a release: `python write_samples.py FOLDER`, with that release installed.

Run it once for each new format. The files of an earlier one are never written again.
"""

import json
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier
from jaxglm.special import softplus

BUILT_IN = [
    *((name, {}) for name in ("gaussian", "logistic", "perceptron", "beta", "student_t")),
    *((name, {}) for name in ("negative_binomial", "zero_inflated_poisson")),
    *(
        (name, {"link": link})
        for names, links in [
            ("binomial quasibinomial", "logit probit cloglog log cauchit"),
            ("poisson quasipoisson", "log identity softplus"),
            ("gamma", "log inverse"),
            ("inverse_gaussian", "log 1/mu^2 inverse"),
        ]
        for name in names.split()
        for link in links.split()
    ),
    *(("tweedie", {"power": power}) for power in (0, 1, 1.23456789, 2, 3, 4)),
    *(("student_t", {"df": df}) for df in (3, 10, 4.123456789)),
    *((name, {"k": 3}) for name in ("softmax", "ordinal")),
    *((name, {"classes": ["b", "c", "a"]}) for name in ("softmax", "ordinal")),
]
NEW = {"x": [-1.0, 0.5, 2.0], "g": ["c", "a", "b"], "t": [1.0, 2.0, 3.0]}
FORMULA = "y ~ poly(bend(x), 2) + I(x > cut) + C(g, Treatment('b')) + offset(np.log(t))"
cut = 0.25


def bend(x):
    return np.abs(x - 0.1)


def geometric(eta, y):
    return y * softplus(-eta) + jg.special.softplus(eta)


def own_models():
    base, row_nll = jg.poisson(), jg.poisson().row_nll
    return [
        jg.Model(lambda eta, y: base.nll(eta, y)),
        jg.Model(lambda eta, y: row_nll(eta, y)),
        jg.Model(row_nll, name="mine"),
        # Because of the name `linalg`, cloudpickle also stores a module of jaxglm by that name.
        jg.Model(lambda eta, y: jg.poisson().nll(eta, y) * jnp.linalg.norm(jnp.ones(1))),
    ]


def main(folder):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "g": rng.choice([*"abc"], 60), "t": 2.0})
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.x))
    X, new = data[["x"]].to_numpy(), np.array(NEW["x"])[:, None]
    # The second column repeats the first, and the third is nonzero only where y is 0.
    hard = np.column_stack([X, X, data.y == 0])
    single = jnp.asarray(X, jnp.float32), jnp.asarray(data.y, jnp.float32)
    estimator = GLMClassifier(jg.softmax(classes=[*"cab"]), solver=jg.Newton(max_iter=77))
    fits = {
        "formula": (jg.glm(FORMULA, data, geometric), NEW),
        "separated": (jg.fit(jg.poisson(), hard, data.y), np.hstack([new, new, 0 * new])),
        "history": (jg.fit(jg.gaussian(), *single, solver=jg.Newton(history=True)), new),
        "softmax": (estimator.fit(X, data.g).fit_, new),
    }
    expected = {
        name: {"summary": str(fit), "predict": fit.predict(rows).tolist()}
        for name, (fit, rows) in fits.items()
    }
    everything = {
        "fits": {name: fit for name, (fit, _) in fits.items()},
        "estimator": estimator,
        "built_in": [getattr(jg, name)(**arguments) for name, arguments in BUILT_IN],
        "own": own_models(),
        "status": fits["separated"][0].status,
    }
    if hasattr(jg, "save"):
        everything["path"] = path = jg.path(jg.gaussian(), data[["x", "g"]], data.y, alphas=3, cv=2)
        expected["path"] = {"summary": str(path), "params": path.fit().params.tolist()}
        for name, (fit, _) in fits.items():
            jg.save(fit, folder / f"{name}.jaxglm")
    for module in [*sys.modules.values()]:  # cloudpickle would store where they are installed
        if isinstance(vars(module).get("__file__"), str):
            module.__file__ = Path(module.__file__).name
    (folder / "everything.pickle").write_bytes(pickle.dumps(everything))
    (folder / "everything.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    main(Path(sys.argv[1]))
