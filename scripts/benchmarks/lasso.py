"""Time logistic lasso paths of 100 values of α against adelie, glmnet, glum and skglm.

Each peer gets our grid, and the loosest of its tolerances at which the whole path is accurate.
Peers run in processes of their own, which time the fit alone and are stopped at a limit.
"""

import argparse
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import jaxglm as jg

from .harness import duration, error, once, report
from .problems import regression

# The peers' defaults are good to two or three digits, and they seldom reach six.
ACCURACY = 1e-4
# Rows, columns, the last α over the first, and the peers.
ROWS = (
    (100_000, 200, 1e-4, ("adelie", "glmnet")),
    (1_000, 5_000, 1e-2, ("adelie", "glmnet", "skglm", "glum")),
)
HERE = Path(__file__).parent


def commands(adelie_python: str | None) -> dict[str, list[str]]:
    """How to start each peer that is installed."""
    script = str(HERE / "lasso_peers.py")
    found = {name: [sys.executable, script, name] for name in ("glum", "skglm") if find_spec(name)}
    if adelie_python:
        found["adelie"] = [adelie_python, script, "adelie"]
    if shutil.which("Rscript"):
        found["glmnet"] = ["Rscript", str(HERE / "lasso_glmnet.R")]
    return found


def race(command: list[str], folder: str, limit: float) -> float | str:
    """A peer's time, or why it has none. It prints seconds and error for each tolerance."""
    try:
        run = subprocess.run([*command, folder, str(ACCURACY)], capture_output=True, timeout=limit)
        output, ending = run.stdout, "failed" if run.returncode else "never accurate"
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"stopped after {limit:.0f} s"
    if not output.strip():
        return ending
    seconds, miss = map(float, output.split()[-2:])
    return seconds if miss <= ACCURACY else f"{ending} (error {miss:.0e} in {duration(seconds)})"


def compare(
    n: int, p: int, correlated: bool, ratio: float, peers: dict[str, list[str]], limit: float
) -> None:
    X, y = regression("logistic", n, p, correlated=correlated)

    def ours(tol: float | None) -> jg.Path:
        solver = jg.Newton(tol=tol)
        return jg.path(jg.logistic(), X, y, min_ratio=ratio, solver=solver, progress=False)

    cold = once(lambda: ours(None))[0]
    full_time, exact = once(lambda: ours(None))
    for tol in ACCURACY * 10.0 ** np.arange(1, -4, -1):
        if error(ours(float(tol)).params, exact.params) <= ACCURACY:
            break
    seconds = once(lambda: ours(float(tol)))[0]
    with TemporaryDirectory() as folder:
        for name, array in {
            "X": X.T,
            "y": y,
            "alphas": exact.alphas,
            "params": exact.params,
        }.items():
            array.tofile(Path(folder, name))
        results = {name: race(command, folder, limit) for name, command in peers.items()}
    times = {name: time for name, time in results.items() if isinstance(time, float)}
    notes = [f"{name} {why}" for name, why in results.items() if name not in times]
    notes.append(
        f"ours at the default tolerance {duration(full_time)}, first call {duration(cold)}"
    )
    columns = "correlated" if correlated else "independent"
    report(
        f"lasso path {n:,} × {p:,}, {columns}, to {ACCURACY:.0e}", seconds, times, "; ".join(notes)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adelie-python", help="a Python that has adelie, which needs numpy < 2")
    parser.add_argument("--limit", type=float, default=75, help="seconds for each peer and row")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    arguments = parser.parse_args()
    found = commands(arguments.adelie_python)
    for n, p, ratio, names in ROWS:
        peers = {name: found[name] for name in names if name in found}
        shape = n // arguments.shrink, p // arguments.shrink
        # Correlation slows coordinate descent, which all the peers use, a great deal.
        for correlated in (True, False):
            compare(*shape, correlated, ratio, peers, arguments.limit)


if __name__ == "__main__":
    main()
