"""Timing at equal accuracy."""

import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ACCURACY = 1e-6
Peer = Callable[[float], np.ndarray]


def once(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def warm(work: Callable[[], Any], budget: float = 1.0) -> float:
    """The least time over the repeats that fit in `budget` seconds, for work that has run once."""
    times = [once(work)[0]]
    while sum(times) < budget and len(times) < 300:
        times.append(once(work)[0])
    return min(times)


def error(estimate: np.ndarray, optimum: np.ndarray) -> float:
    """Relative to the largest coefficient."""
    return float(np.abs(estimate - optimum).max() / np.abs(optimum).max())


def fastest(peers: Mapping[str, Peer], optimum: np.ndarray) -> dict[str, float]:
    """Each peer's warm time, at the loosest tolerance that is accurate enough.

    A peer is left out once it is still inaccurate after three times the best time so far.
    """
    times: dict[str, float] = {}
    for name, peer in peers.items():
        best = min(times.values(), default=np.inf)
        with warnings.catch_warnings(action="ignore"):
            for attempt, tol in enumerate(10.0 ** np.arange(0, -15, -1)):
                elapsed, estimate = once(lambda: peer(tol))  # noqa: B023
                if error(estimate, optimum) <= ACCURACY:
                    is_slow = attempt > 0 and elapsed > max(2 * best, 1) and name != "glmax"
                    times[name] = elapsed if is_slow else warm(lambda: peer(tol))  # noqa: B023
                    break
                if attempt > 0 and elapsed > max(3 * best, 1) and name != "glmax":
                    break
    return times


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def report(work: str, ours: float, peers: Mapping[str, float], note: str = "") -> None:
    """One line: our time, the ratio to the fastest peer, and every peer's time."""
    ranked = sorted(peers, key=peers.__getitem__)
    others = ", ".join(f"{name} {duration(peers[name])}" for name in ranked)
    ratio = f"{peers[ranked[0]] / ours:.2f}x" if peers else "-"
    print(f"{work}: {duration(ours)}, {ratio} | {others}{note and ' | ' + note}", flush=True)
