"""Shapes, clocks and table rows. This module needs only NumPy, so that cold starts can use it."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
# How many new processes a time is the median of.
PROCESSES = 3 if SCALE >= 1 else 1

Work = Callable[[], Any]
Shape = tuple[int, int]

_met: set[Shape] = set()


def scaled(size: int, least: int = 4000) -> int:
    """The size at this run's scale, which takes nothing below `least`."""
    return max(round(size * SCALE), min(size, least))


def new_shape(n: int, p: int) -> Shape:
    """The shape nearest to n × p that this process has not been given yet."""
    nearby = ((n + sign * gap, p) for gap in itertools.count() for sign in (1, -1))
    shape = next(shape for shape in nearby if shape not in _met)
    _met.add(shape)
    return shape


def smaller_shape(n: int, p: int) -> Shape:
    """For a model's first use: a tenth of the rows, unless that is too few to fit."""
    return new_shape(max(n // 10, min(n * 4 // 5, 2000)), p)


def timed_shapes(n: int, p: int, count: int | None = None) -> list[Shape]:
    """New shapes around n × p, in steps of 1% of the rows and of one column."""
    count = count or (3 if n * p >= 1_000_000 or SCALE < 1 else 9)
    steps = range(-(count // 2), count - count // 2)
    return [new_shape(n + k * n // 100, p + (p > 2) * ((k + 1) % 3 - 1)) for k in steps]


def settle() -> None:
    """Let the last contestant's BLAS threads go idle. OpenBLAS's spin for about 0.1 s."""
    time.sleep(0.2)


def once(work: Work) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def each_once(works: Iterable[Work]) -> tuple[float, tuple[Any, ...]]:
    """One contestant's median time over its calls, and their results."""
    works = list(works)
    settle()
    times, results = zip(*map(once, works), strict=True)
    return median(times), results


def warm(work: Work) -> float:
    """The median of a second's repeats, and of at least three, for work that has run once."""
    settle()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < min(SCALE, 1) and len(times) < 300):
        times.append(once(work)[0])
    return median(times)


def in_new_process(module: str, *arguments: object) -> tuple[float, Any]:
    """Run a module with no disk cache. Returns its wall time, and its last line read as JSON."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    settle()
    seconds, output = once(lambda: subprocess.check_output(command, env=environment))
    return seconds, json.loads(output.splitlines()[-1])


def resident(field: str = "VmRSS") -> int:
    """A memory figure of this process, in bytes, from Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def extra_memory(work: Work) -> int:
    """How far resident memory rises during the work, in bytes."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident()
    work()
    return resident("VmHWM") - before


def error(estimate: np.ndarray, optimum: np.ndarray) -> float:
    """Relative to the largest coefficient."""
    return float(np.abs(estimate - optimum).max() / np.abs(optimum).max())


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def ratio(theirs: float, ours: float) -> str:
    value = theirs / ours
    return f"{value:.{0 if value >= 10 else 1 if value >= 2 else 2}f}x"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def note(text: str) -> None:
    print("   ", text, file=sys.stderr, flush=True)


def report(work: str, ours: float, peers: Mapping[str, float], goal: float | None = None) -> None:
    """A row of `work | jaxglm | fastest peer | ratio | goal`, and a note of the slower peers."""
    best, *others = sorted(peers, key=peers.__getitem__)
    peer = f"{best}, {duration(peers[best])}"
    row(work, duration(ours), peer, ratio(peers[best], ours), f"{goal:g}x" if goal else "")
    if others:
        note("; ".join(f"{name}, {duration(peers[name])}" for name in others))
