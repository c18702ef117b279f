"""Time logistic lasso paths of 100 values of α against adelie, glmnet, glum and skglm.

Each peer gets our grid. Every side gets the loosest of its tolerances at which the whole path is
accurate on a calibration shape, and is then timed once on each of three new shapes.
Peers run in processes of their own, which time the fit alone and are stopped at a limit.
"""

import argparse
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import jaxglm as jg

from .harness import (
    duration,
    each_once,
    error,
    new_shape,
    note,
    ratio,
    row,
    scaled,
    settle,
    smaller_shape,
    timed_shapes,
)
from .problems import regression

# The peers' defaults are good to two or three digits, and they seldom reach six.
ACCURACY = 1e-4
# Rows, columns, the last α over the first, and the peers.
ROWS = (
    (100_000, 200, 1e-4, ("adelie", "glmnet")),
    (1_000, 5_000, 1e-2, ("adelie", "glmnet", "skglm", "glum")),
)
COLUMNS = ("adelie", "glmnet", "skglm", "glum")
HERE = Path(__file__).parent

Data = tuple[np.ndarray, np.ndarray]


def commands(adelie_python: str | None) -> dict[str, list[str]]:
    """How to start each peer that is installed."""
    script = str(HERE / "lasso_peers.py")
    found = {name: [sys.executable, script, name] for name in ("glum", "skglm") if find_spec(name)}
    if adelie_python:
        found["adelie"] = [adelie_python, script, "adelie"]
    if shutil.which("Rscript"):
        found["glmnet"] = ["Rscript", str(HERE / "lasso_glmnet.R")]
    return found


def peer_runs(
    command: list[str], data: Data, exact: jg.Path, skip: int, limit: float
) -> list[tuple[float, bool]]:
    """The time at each tolerance after the first `skip`, and whether the path was accurate."""
    arrays = {"X": data[0].T, "y": data[1], "alphas": exact.alphas, "params": exact.params}
    with TemporaryDirectory() as folder:
        for name, array in arrays.items():
            array.tofile(Path(folder, name))
        settle()
        arguments = [*command, folder, str(ACCURACY), str(skip)]
        try:
            run = subprocess.run(arguments, capture_output=True, timeout=limit)
            output = run.stdout
            if run.returncode:
                note(f"a peer failed: {run.stderr.decode().strip()[-200:]}")
        except subprocess.TimeoutExpired as expired:
            output = expired.stdout or b""
    lines = map(bytes.split, output.splitlines())
    return [(float(seconds), float(miss) <= ACCURACY) for seconds, miss in lines]


def peer_time(
    command: list[str], problems: list[tuple[Data, jg.Path]], limit: float
) -> tuple[str, float] | None:
    """The median time, after calibration on the first problem. None if no run finished.

    It comes with "over " if the peer stopped short of the accuracy, so that it is a lower bound.
    """
    runs = peer_runs(command, *problems[0], 0, limit)
    if runs and runs[-1][1]:
        timed = (peer_runs(command, *problem, len(runs) - 1, limit) for problem in problems[1:])
        last = [tries[-1] for tries in timed if tries]
    else:
        last = runs[-1:]
    if not last:
        return None
    times, accurate = zip(*last, strict=True)
    return "" if all(accurate) else "over ", median(times)


def compare(
    n: int, p: int, correlated: bool, min_ratio: float, peers: dict[str, list[str]], limit: float
) -> None:
    draw = partial(regression, "logistic", correlated=correlated)

    def ours(data: Data, tol: float | None = None) -> jg.Path:
        solver = jg.Newton(tol=tol)
        return jg.path(jg.logistic(), *data, min_ratio=min_ratio, solver=solver, progress=False)

    ours(draw(*smaller_shape(n, p // 10)))
    sets = [draw(*shape) for shape in (new_shape(n * 9 // 10, p), *timed_shapes(n, p, 3))]
    exact = [ours(sets[0])]
    for tol in (ACCURACY * 10.0 ** np.arange(1, -4, -1)).tolist():
        if error(ours(sets[0], tol).params, exact[0].params) <= ACCURACY:
            break
    seconds, paths = each_once(partial(ours, data, tol) for data in sets[1:])
    exact += map(ours, sets[1:])
    while max(error(a.params, b.params) for a, b in zip(paths, exact[1:], strict=True)) > ACCURACY:
        tol /= 10
        note(f"we missed the accuracy on a timed shape, and are timed again at {tol:.0e}")
        seconds, paths = each_once(partial(ours, data, tol) for data in sets[1:])
    at_default = each_once(partial(ours, draw(*shape)) for shape in timed_shapes(n, p, 3))[0]

    problems = list(zip(sets, exact, strict=True))
    times = {name: peer_time(command, problems, limit) for name, command in peers.items()}
    cells = {name: t[0] + duration(t[1]) if t else "stopped" for name, t in times.items()}
    best = min(filter(None, times.values()), key=lambda time: time[1], default=None)
    row(
        f"{n:,} × {p:,}, {'correlated' if correlated else 'independent'}",
        duration(seconds),
        duration(at_default),
        *(cells.get(name, "") for name in COLUMNS),
        best[0] + ratio(best[1], seconds) if best else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adelie-python", help="a Python that has adelie, which needs numpy < 2")
    parser.add_argument("--limit", type=float, default=75, help="seconds for a peer on one shape")
    arguments = parser.parse_args()
    found = commands(arguments.adelie_python)
    for n, p, min_ratio, names in ROWS:
        peers = {name: found[name] for name in names if name in found}
        # Correlation slows coordinate descent, which all the peers use, a great deal.
        for correlated in (False, True):
            compare(scaled(n, 300), scaled(p, 20), correlated, min_ratio, peers, arguments.limit)


if __name__ == "__main__":
    main()
