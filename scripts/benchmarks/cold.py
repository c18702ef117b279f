"""The first call in a new process, import included, and the memory that a tall fit takes."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from .harness import once, report
from .peers import NEED_ONES, PEERS
from .problems import regression

# The loosest tolerances at which the peers are accurate enough on these problems.
TOLERANCES = {"sklearn newton-cholesky": 1e-5, "sklearn lbfgs": 1e-8, "glum": 1e-4, "glmax": 1e-1}


def resident(field: str) -> int:
    """A memory figure of this process, in bytes, from Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def first_call(name: str, n: int, p: int) -> None:
    """Print the time of the first fit, and the peak memory of a second as a share of X."""
    X, y = regression("logistic", n, p)
    X = np.column_stack([np.ones(n), X]) if name in NEED_ONES else X

    def fit() -> np.ndarray:
        if name in PEERS:
            return PEERS[name]("logistic", X, y, TOLERANCES[name])
        import jaxglm as jg

        return jg.fit(jg.logistic(), X, y, cov=None).params

    time = once(fit)[0]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    fit()
    print(time, (resident("VmHWM") - before) / X.nbytes)


def in_new_process(name: str, n: int, p: int) -> tuple[float, float]:
    """The better of two runs."""
    command = [sys.executable, "-m", __spec__.name, name, str(n), str(p)]
    runs = (subprocess.run(command, capture_output=True, check=True).stdout for _ in range(2))
    return min((float(time), float(memory)) for time, memory in map(bytes.split, runs))


def main() -> None:
    for n, p, names in ((500, 5, ["glmax"]), (1_000_000, 50, list(TOLERANCES))):
        time, memory = in_new_process("jaxglm", n, p)
        peers = {name: in_new_process(name, n, p)[0] for name in names}
        note = f"memory beyond the input {memory:.2f} of X" if n > 1000 else ""
        report(f"first call, {n:,} × {p}", time, peers, note)


if __name__ == "__main__":
    first_call(sys.argv[1], *map(int, sys.argv[2:])) if sys.argv[1:] else main()
