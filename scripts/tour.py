"""A tour of jaxglm. It needs no network, and saves its plots in build/tour/."""

import sys
import time
from pathlib import Path

import closed_forms
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from statsmodels import datasets

import jaxglm as jg
import jaxglm.plot

PLOTS = Path(sys.argv[1] if sys.argv[1:] else "build/tour")
rng = np.random.default_rng(0)


def heading(text: str) -> None:
    print(f"\n{'=' * 80}\n{text}\n{'=' * 80}")


def save(figure: Figure, name: str) -> None:
    PLOTS.mkdir(parents=True, exist_ok=True)
    figure.savefig(PLOTS / f"{name}.png", dpi=120)
    print(f"  saved {PLOTS / name}.png")


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def binary_rows(n: int, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(n, len(slopes)))
    return X, (rng.logistic(size=n) < 0.5 + X @ slopes) * 1.0


def autodiff_against_hand_formulas() -> None:
    heading("1. Autodiff against the hand formulas: the largest gap")
    X, labels = binary_rows(200, np.ones(3))
    cases = {
        "gaussian": (jg.gaussian(), rng.normal(size=200)),
        "logistic": (jg.logistic(), labels),
        "poisson": (jg.poisson(), rng.poisson(2, 200)),
        "softmax": (jg.softmax(3), rng.integers(3, size=200)),
        "perceptron": (jg.perceptron(), labels),
    }
    for name, (model, y) in cases.items():
        theta = rng.normal(size=(4, 2) if name == "softmax" else 4) / 2
        gradient = jg.gradient(model, theta, X, y) - closed_forms.gradient(
            name, theta, with_ones(X), y
        )
        hessian = jg.hessian(model, theta, X, y) - closed_forms.hessian(name, theta, with_ones(X))
        print(f"  {name:11} gradient {abs(gradient).max():.1e}   Hessian {abs(hessian).max():.1e}")

    print("\nAnd a formula that is wrong:\n")

    def mistaken(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return X.T @ (y - closed_forms.sigmoid(X @ theta)) / len(y)

    print(jg.check(jg.logistic(), X, labels, gradient=mistaken))


def real_data() -> None:
    heading("2. Three fits to public data, as shipped with statsmodels")
    print("Whether grades improved under a new way of teaching (Spector and Mazzeo, 1980)\n")
    grades = datasets.spector.load_pandas()
    print(jg.fit(jg.logistic(), grades.exog, grades.endog))
    print("\nVisits to a doctor (RAND Health Insurance Experiment, from Cameron and Trivedi)\n")
    visits = datasets.randhie.load_pandas()
    print(jg.fit(jg.poisson(), visits.exog, visits.endog))
    print("\nParty identification (American National Election Studies, 1996)\n")
    voters = datasets.anes96.load_pandas().data
    parties = np.array(["Democrat", "Independent", "Republican"])
    model = jg.softmax(classes=list(parties))
    party = parties[np.digitize(voters["PID"], [2, 5])]
    print(jg.fit(model, voters[["selfLR", "age", "educ", "income"]], party))


def descent_on_functions() -> None:
    path = jg.minimize(
        lambda x: x**2, -4.0, solver=jg.GradientDescent(0.1, epochs=20, history=True)
    )
    steps = path.history.params
    gap = abs(steps - -4 * 0.8 ** np.arange(21)).max()
    print(f"Descent on x² from −4 follows −4(1 − 2α)ᵗ, to within {gap:.0e}.")
    figure = Figure(layout="constrained")
    ax, grid = figure.subplots(), np.linspace(-4.5, 4.5)
    ax.plot(grid, grid**2, color="0.6")
    ax.plot(steps, steps**2, "o-")
    ax.set(xlabel="x", ylabel="x²", title="Gradient descent from −4, at rate 0.1")
    save(figure, "parabola")

    starts = (-4.0, 0.5, 4.5)
    ends = [
        jg.minimize(lambda x: x**2 / 10 - jnp.cos(2 * x), x0, solver=jg.GradientDescent(0.1))
        for x0 in starts
    ]
    pairs = ", ".join(f"{x0} → {end.params:.2f}" for x0, end in zip(starts, ends, strict=True))
    print(f"With several minima, descent ends near its start: {pairs}.")


def solvers_compared() -> None:
    X, y = binary_rows(1000, np.array([2.0, -1.0]))
    solvers = {
        "Newton": (jg.Newton(exact=True, history=True), 1000),
        "batch": (jg.GradientDescent(1.0, epochs=500, history=True), 1000),
        "mini-batch": (jg.GradientDescent(0.05, batch_size=10, epochs=500, history=True), 10),
        "stochastic": (jg.GradientDescent(0.05, batch_size=1, epochs=500, history=True), 1),
    }
    fits = {
        name: jg.fit(jg.logistic(), X, y, solver=s, cov=None) for name, (s, _) in solvers.items()
    }
    best = fits["Newton"].history.loss[-1]
    figure = Figure(layout="constrained")
    ax = figure.subplots()
    print("\n  solver       rows a step   passes to within 1e-8   mean excess loss at the end")
    for name, fit in fits.items():
        excess = np.maximum(fit.history.loss - best, 1e-16)
        passes = np.argmax(excess < 1e-8) if excess.min() < 1e-8 else "never"
        tail = excess[-100:].mean() if name != "Newton" else excess[-1]
        print(f"  {name:12} {solvers[name][1]:11} {passes:>23} {tail:29.1e}")
        ax.loglog(1 + np.arange(len(excess)), excess, label=name)
    ax.set(
        xlabel="1 + passes over the rows",
        ylabel="loss above its minimum",
        title="Logistic regression",
    )
    ax.legend()
    save(figure, "solvers")
    far = jg.fit(jg.logistic(), X, y, init=[5.0, -5.0, 5.0], solver=solvers["batch"][0], cov=None)
    gap = abs(far.params - fits["batch"].params).max()
    print(f"\nThis loss is convex: descent from far away ends within {gap:.0e} of the same point.")


def poisson_mean() -> None:
    means = jg.poisson().mean(np.array([0.7, 1.7]))
    print(
        f"One more unit of θᵀx multiplies the Poisson mean by {means[1] / means[0]:.6f}: e, not 2."
    )


def boundaries() -> None:
    X = rng.normal(size=(120, 2))
    y = (X @ [1.0, 1.5] > 0.3) * 1.0
    fits = {
        "Perceptron": jg.fit(jg.perceptron(), X, y),
        # The classes are separable, so plain logistic regression has no finite estimate.
        "Logistic, with Firth's correction": jg.fit(jg.logistic(), X, y, firth=True),
    }
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for ax, (name, fit) in zip(figure.subplots(1, 2), fits.items(), strict=True):
        jaxglm.plot.decision_boundary(fit, X, y, ax=ax)
        ax.set_title(name)
    print(f"The perceptron makes no more mistakes in epoch {fits['Perceptron'].n_iter}.")
    save(figure, "boundaries")


def new_shapes() -> None:
    heading("4. Logistic regression with standard errors, on shapes not met before")
    print("The fits above compiled the model, and a new shape of NumPy data compiles nothing.\n")
    for rows, columns in ((1_000_000, 50), (250_000, 80), (400, 6)):
        X, y = binary_rows(rows, rng.normal(size=columns) / np.sqrt(columns))
        start = time.perf_counter()
        fit = jg.fit(jg.logistic(), X, y)
        milliseconds = 1000 * (time.perf_counter() - start)
        print(f"  {rows:9,} × {columns:2}: {milliseconds:4.0f} ms, {fit.status.name.lower()}")


if __name__ == "__main__":
    autodiff_against_hand_formulas()
    real_data()
    heading("3. Textbook claims, checked by running them")
    descent_on_functions()
    solvers_compared()
    poisson_mean()
    boundaries()
    new_shapes()
