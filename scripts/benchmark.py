"""Time jaxglm beside its peers, in one run.

    python scripts/benchmark.py                 # everything
    python scripts/benchmark.py dense cold      # some groups
    python scripts/benchmark.py --device cuda gpu

Run it while nothing else does. docs/performance.md gives the method.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

GROUPS = ("dense", "small", "cold", "features", "many", "structured", "lasso", "stream_memory")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}, sizes, gpu")
    parser.add_argument("--device", default="cpu", help="the JAX platform: cpu or cuda")
    arguments = parser.parse_args()
    environment = os.environ | {"JAX_PLATFORMS": arguments.device}
    for group in arguments.groups or GROUPS:
        print(f"\n## {group}\n", flush=True)
        # A process for each group, so that none inherits another's memory or settings.
        command = [sys.executable, "-m", f"benchmarks.{group}"]
        subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)


if __name__ == "__main__":
    main()
