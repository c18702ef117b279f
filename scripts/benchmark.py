"""Time jaxglm beside its peers, in one run, and print rows for docs/performance.md.

    python scripts/benchmark.py                     # the main groups
    python scripts/benchmark.py dense cold          # some groups
    python scripts/benchmark.py --scale 0.001 dense # a toy size, to see that it runs
    python scripts/benchmark.py --device cuda gpu

Table rows go to stdout, and notes on them to stderr. Run it while nothing else does.
docs/performance.md gives the method.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

MAIN = ("dense", "small", "warm", "many", "structured", "formula", "cold", "compiles", "features")
OTHERS = ("lasso", "sizes", "stream_memory", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "groups", nargs="*", help=f"main: {', '.join(MAIN)}\nothers: {', '.join(OTHERS)}"
    )
    parser.add_argument("--device", default="cpu", help="the JAX platform: cpu or cuda")
    parser.add_argument("--scale", type=float, default=1, help="below 1, less data and fewer runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - {*MAIN, *OTHERS}:
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    environment = os.environ | {
        "JAX_PLATFORMS": arguments.device,
        "BENCHMARK_SCALE": str(arguments.scale),
    }
    for group in arguments.groups or MAIN:
        print(f"\n## {group}\n", flush=True)
        # A process for each group, so that none inherits another's memory or settings.
        command = [sys.executable, "-m", f"benchmarks.{group}"]
        subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)


if __name__ == "__main__":
    main()
