"""Fit claim counts from a Parquet file, a batch at a time. It needs pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import jaxglm as jg


def write_claims(path: Path, n: int) -> None:
    """Simulated policies, sorted by region as a warehouse might keep them."""
    rng = np.random.default_rng(0)
    age, years = rng.uniform(18, 80, n), rng.uniform(0.1, 1, n)
    region = np.sort(rng.integers(3, size=n))
    claims = rng.poisson(years * np.exp(-0.5 - 0.02 * age + np.array([0, 0.3, -0.2])[region]))
    names = np.array(["east", "north", "west"])[region]
    table = pa.table({"age": age, "region": names, "years": years, "claims": claims})
    pq.write_table(table, path, row_group_size=50_000)


def fit_claims(path: Path) -> jg.Fit:
    def batches() -> Iterator[dict[str, Any]]:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches():
                table = pa.table(batch)
                yield {
                    "X": table.select(["age", "region"]),
                    "y": table["claims"].to_numpy(),
                    "offset": np.log(table["years"].to_numpy()),
                }

    return jg.fit_stream(jg.poisson(), batches)


def main() -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "claims.parquet"
        write_claims(path, 200_000)
        print(fit_claims(path))


if __name__ == "__main__":
    main()
