import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import jaxglm as jg

SCRIPT = Path(__file__).parents[2] / "scripts" / "examples" / "hosts.py"
SPOILT = """
import sys

sys.path.insert(0, {folder!r})
import hosts

own_rows = hosts.own_rows


def spoilt_rows(rank):
    X, y = own_rows(rank)
    X[7, 2] = float("nan") if rank else 0
    return X, y


hosts.own_rows, hosts.__file__ = spoilt_rows, __file__
hosts.main()
"""


def test_two_processes_give_the_single_fit(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    run = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, timeout=500)
    assert run.returncode == 0, run.stderr
    result = json.loads(next(line for line in run.stdout.splitlines() if line.startswith("{")))
    shares = map(runpy.run_path(str(SCRIPT))["own_rows"], range(2))
    fit = jg.fit(jg.poisson(), *map(np.concatenate, zip(*shares, strict=True)))
    assert set(result) == {"params", "se", "loglik", "deviance", "n_obs"}
    for name, value in result.items():
        assert_allclose(value, getattr(fit, name), rtol=1e-8, atol=1e-10, err_msg=name)


def test_the_process_that_holds_a_bad_row_names_it(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    (tmp_path / "spoilt.py").write_text(SPOILT.format(folder=str(SCRIPT.parent)))
    command = [sys.executable, tmp_path / "spoilt.py"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert run.returncode != 0
    assert "ValueError: X must be finite, but row 5708, column 2 is NaN" in run.stderr
    assert "ValueError: another process holds" in run.stderr
