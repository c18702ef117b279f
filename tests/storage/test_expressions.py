"""A stored formula gives the same columns, and runs no code unless it is trusted."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxglm as jg
from jaxglm.data.formula.parsing import Factor
from jaxglm.data.formula.rows import take_formula
from jaxglm.storage.archive import pack, unpack
from jaxglm.storage.expressions import check_expression
from jaxglm.storage.formulas import formula_from, formula_record

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.uniform(1, 2, 30), "y": 1.0, "g": [*"abc"] * 10, "a $": RNG.normal(size=30)}
).assign(
    band=lambda data: pd.cut(data.x, 3),
    day=pd.Categorical(pd.to_datetime(["2020-01-01", "2021-01-01"] * 15)),
    flag=lambda data: data.x > 1.5,
)
CALLER = {"np": np, "knots": np.array([1.3, 1.6]), "order": [*"cab"], "half": lambda x: x / 2}


def round_trip(terms, context, trusted=False):
    rows, _ = take_formula(f"y ~ {terms}", DATA, jg.gaussian(), {}, CALLER, False)
    record, _ = formula_record(rows.coding.encoder)
    encoder = formula_from(unpack(pack(record), "file"), context, trusted)
    assert encoder.names == rows.coding.encoder.names
    # Few rows, so that a transform without its state would differ.
    assert_array_equal(encoder.encode(DATA[:4]).X, rows.coding.encoder.encode(DATA[:4]).X)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + center(x):g + poly(x, 3) + standardize(x)",
        "bs(x, knots=knots) + cr(x, df=4, constraints='center') + cc(x, df=3)",
        "C(g, Treatment('b')) + C(g, contr.sum):x + C(g, contr.poly(), levels=order):flag",
        "band + day + flag + C(x > knots[0])",
        "np.log(x) + I(-x ** 2 / np.pi) + abs(x) + np.where(g == 'a', x, 0) + offset(log(x))",
        "`a $` + scale(`a $`) + Q('a $') + half(x)",
    ],
)
def test_a_usual_formula_needs_no_trust(terms):
    round_trip(terms, {"half": CALLER["half"]})


def test_a_function_must_be_passed_again():
    with pytest.raises(ValueError, match=r"reads 'half'.*context="):
        round_trip("half(x)", {})


def test_a_method_needs_trust():
    with pytest.raises(ValueError, match=r"uses x\.mean.*trusted=True"):
        round_trip("I(x - x.mean())", {})
    round_trip("I(x - x.mean())", {}, trusted=True)


@pytest.mark.parametrize(
    "text",
    [
        *("np.load('f')", "np.lib.npyio", "np.log.reduce(x)", "np.__dict__['load']", "I(np)"),
        *("x.to_pickle('f')", "x.__class__", "contr.mro()", "os.getcwd()", "half.__globals__"),
        *("open('f')", "half(open)", "print(x)", "`print`(x)", "ｏｐｅｎ('f')", "half(x)(x)"),
        *("(lambda: x)()", "[a for a in x]", "f'{x}'", "(a := x)", "half(*x)", "half(**k)"),
        *("scale(x, _state=k)", "k[0]()", "I(__FORMULAIC_CONTEXT__)", "half(`a $`, a__)"),
        "scale(x, '\"+str(1)+\"')",
    ],
)
def test_other_code_is_refused(text):
    # A file chooses its columns' names, so one can have the name of a built-in function.
    columns, variables = ["x", "a $", "print"], {"half": CALLER["half"], "os": os, "k": {}}
    with pytest.raises(ValueError, match="trusted=True"):
        check_expression(Factor(text, False), columns, variables)
