"""One fit across several processes, each of which holds only its own rows.

With no options this starts two processes on this machine. On a cluster, run it once on each host
with `--coordinator HOST:PORT --processes N --rank I`.
"""

import argparse
import json
import socket
import subprocess
import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding, PartitionSpec

import jaxglm as jg


def own_rows(rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for reading this host's files. The hosts hold different numbers of rows."""
    rng = np.random.default_rng(rank)
    X = rng.normal(size=(5000 + 701 * rank, 3))
    return X, rng.poisson(np.exp(0.5 + X @ [0.3, -0.2, 0.0])).astype(float)


def joined(X: np.ndarray, y: np.ndarray) -> list[jax.Array]:
    """X, y and weights of all hosts. No row moves, and rows of weight zero even the shares out."""
    devices = jax.local_device_count()
    share = -(-process_allgather(len(y)).max() // devices) * devices
    by_row = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))
    padded = (
        np.pad(array, [(0, share - len(y))] + [(0, 0)] * (array.ndim - 1))
        for array in (X, y, np.ones(len(y)))
    )
    return [jax.make_array_from_process_local_data(by_row, array) for array in padded]


def work(coordinator: str, processes: int, rank: int) -> None:
    """What every process runs. All of them make the same calls, and get the same fit."""
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    X, y, weights = joined(*own_rows(rank))
    fit = jg.fit(jg.poisson(), X, y, weights=weights)
    # A statistic is a sum over all hosts, so each asks for it, though only one prints.
    names = ("params", "se", "loglik", "deviance", "n_obs")
    result = {name: np.asarray(getattr(fit, name)).tolist() for name in names}
    if rank == 0:
        print(json.dumps(result))


def launch(processes: int) -> None:
    """Start the processes on this machine's loopback address, and wait for them."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, "--coordinator", coordinator, f"--processes={processes}"]
    workers = [subprocess.Popen([*command, f"--rank={rank}"]) for rank in range(processes)]
    try:
        if any(worker.wait() for worker in workers):
            sys.exit("a process failed")
    finally:
        for worker in workers:
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--coordinator", help="the address of process 0, as HOST:PORT")
    parser.add_argument("--rank", type=int, default=0)
    options = parser.parse_args()
    if options.coordinator:
        work(options.coordinator, options.processes, options.rank)
    else:
        launch(options.processes)


if __name__ == "__main__":
    main()
