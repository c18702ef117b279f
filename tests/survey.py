"""One small frame for the tests of frames, formulas and output, so that they share compiles."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def survey(n=60):
    rng = np.random.default_rng(1)
    x, count = rng.normal(size=n), rng.integers(1, 4, n)
    return pd.DataFrame(
        {
            "x": x,
            "g": rng.choice(["b", "a", "c"], n),
            "z": rng.normal(size=n),
            "size": count,
            "t": rng.uniform(1, 2, n),
            "y": (x + 1.5 * rng.logistic(size=n) > 0).astype(int),
            "visits": rng.poisson(np.exp(1 + x / 3)),
            "grade": rng.choice(["low", "mid", "high"], n),
        }
    )


def dummies(frame):
    """The design of x and g, spelled out."""
    return np.column_stack([frame.x, frame.g == "b", frame.g == "c"]).astype(float)


def _arrow_categories(frame):
    return pa.Table.from_pandas(frame.astype({"g": "category"}), preserve_index=False)


FLAVOURS = {
    "pandas": lambda frame: frame,
    "object": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda frame: frame.astype({"g": "category"}),
    "arrow dictionary": lambda frame: _arrow_categories(frame).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
    "polars enum": lambda frame: pl.from_pandas(frame).cast({"g": pl.Enum(["0", "a", "b", "c"])}),
    "pyarrow": _arrow_categories,
}
