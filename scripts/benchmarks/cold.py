"""The first call in a new process, import included, and the memory that a tall fit takes."""

import json
import sys
import tracemalloc
import warnings
from statistics import median

import numpy as np

from .harness import PROCESSES, in_new_process, once, report, row, scaled
from .peers import peers_for
from .problems import regression
from .race import loosest

# A guess at the digits of each peer's tolerance, which shortens the search for it.
GUESSES = {"scikit-learn newton-cholesky": 5, "scikit-learn lbfgs": 8, "glum": 4, "glmax": 1}


def our_fit(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    import jaxglm as jg

    return jg.fit(jg.logistic(), X, y).params


def first_call(name: str, n: int, p: int, digits: int) -> list[float]:
    """The time of the first fit, and for ours the peak memory of a second as a share of X."""
    X, y = regression("logistic", n, p)
    if name == "jaxglm":
        seconds = once(lambda: our_fit(X, y))[0]
        # Resident memory would show no rise, as the second call reuses what the first freed.
        tracemalloc.start()
        our_fit(X, y)
        return [seconds, tracemalloc.get_traced_memory()[1] / X.nbytes]
    peer = peers_for("logistic", X, y, [name])[name]
    return [once(lambda: peer(10.0**-digits))[0]]


def medians(name: str, n: int, p: int, digits: int = 0) -> list[float]:
    runs = [in_new_process(__spec__.name, name, n, p, digits)[1] for _ in range(PROCESSES)]
    return [median(figures) for figures in zip(*runs, strict=True)]


def compare(n: int, p: int, names: list[str], goal: float) -> float:
    """Print the row of times, and return our memory. Tolerances are found in this process."""
    X, y = regression("logistic", n, p)
    optimum, peers = our_fit(X, y), {}
    for name, peer in peers_for("logistic", X, y, names).items():
        if setting := loosest(peer, optimum, GUESSES[name]):
            peers[name] = medians(name, n, p, setting.digits)[0]
    time, memory = medians("jaxglm", n, p)
    report(f"first call in a new process, {n:,} × {p}", time, peers, goal)
    return memory


def main() -> None:
    compare(500, 5, ["glmax"], goal=0.67)
    n = scaled(1_000_000)
    memory = compare(n, 50, list(GUESSES), goal=1)
    row(f"logistic, {n:,} × 50, a second call", f"{memory:.2f} of X")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(first_call(sys.argv[1], *map(int, sys.argv[2:])))) if sys.argv[1:] else main()
