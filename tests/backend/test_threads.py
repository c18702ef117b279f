"""BLAS's thread count belongs to the whole process, so a fit must leave it as it was."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import draw
from threadpoolctl import threadpool_info, threadpool_limits

import jaxglm as jg


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_agree_and_restore_the_thread_count():
    X, y, _ = draw("logistic", 100_000)
    expected = jg.fit(jg.logistic(), X, y).params
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: jg.fit(jg.logistic(), X, y), range(8)))
        with pytest.raises(ValueError, match="must be finite"):
            jg.fit(jg.logistic(), X * np.nan, y)
        assert counts() == {2}
    assert all((fit.params == expected).all() for fit in fits)
