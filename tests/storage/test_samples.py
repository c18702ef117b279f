"""What any release stored still opens. `write_samples.py` wrote the files named everything.*."""

import json
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from write_samples import BUILT_IN, NEW, bend, geometric

import jaxglm as jg

has_bytecode = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the pickle holds functions as Python 3.11 bytecode"
)

HERE = Path(__file__).parent
X = np.array(NEW["x"])[:, None]
ROWS = {"formula": NEW, "separated": np.hstack([X, X, 0 * X]), "history": X, "softmax": X}
CODE = {"formula": {"model": geometric, "context": {"bend": bend}}}


@pytest.fixture(scope="module", params=["format0", "format1"])
def everything(request):
    folder = HERE / request.param
    expected = json.loads((folder / "everything.json").read_text())
    return jg.load(folder / "everything.pickle", trusted=True), expected


def check(name, fit, expected):
    assert str(fit) == expected[name]["summary"]
    assert_allclose(fit.predict(ROWS[name]), expected[name]["predict"], rtol=1e-10)


@pytest.mark.parametrize(
    "name", ["formula", "lasso", "many", "ordinal", pytest.param("own", marks=has_bytecode)]
)
def test_a_pickle_of_the_first_release_opens_and_can_be_stored_again(name, tmp_path):
    expected = json.loads((HERE / "format0/expected.json").read_text())[name]
    new = pd.read_csv(HERE / "format0/new.csv")
    new = new[expected["columns"] or new.columns]
    new = new.to_numpy() if name in ("many", "own") else new
    old = jg.load(HERE / f"format0/{name}.pickle", trusted=True)
    jg.save(old, tmp_path / "fit")
    saved = jg.load(tmp_path / "fit", model=old.model if name == "own" else None)
    for fit in old, saved, pickle.loads(pickle.dumps(old)):
        assert_array_equal(fit.params, expected["params"])
        assert_array_equal(fit.se, expected["se"])
        assert_allclose(fit.predict(new), expected["predict"], rtol=1e-10)
        assert str(fit) == str(old)
        assert_array_equal([fit.loglik, fit.deviance], [old.loglik, old.deviance])


@pytest.mark.parametrize("name", ROWS)
def test_a_file_of_format_1_opens(name):
    expected = json.loads((HERE / "format1/everything.json").read_text())
    check(name, jg.load(HERE / f"format1/{name}.jaxglm", **CODE.get(name, {})), expected)


@has_bytecode
@pytest.mark.parametrize("name", ROWS)
def test_pickled_fits_open_inside_other_objects(everything, name, tmp_path):
    loaded, expected = everything
    fit = loaded["fits"][name]
    check(name, fit, expected)
    jg.save(fit, tmp_path / "fit")
    again = jg.load(tmp_path / "fit", **CODE.get(name, {}))
    assert str(again) == str(fit)
    assert_array_equal(again.cov, fit.cov, strict=True)
    assert loaded["status"] is jg.Status.SEPARATED


@has_bytecode
def test_a_pickled_history_stays_float32(everything):
    fit = everything[0]["fits"]["history"]
    assert fit.params.dtype == fit.history.loss.dtype == np.float32
    assert_allclose(fit.history.params[fit.n_iter], fit.params, rtol=1e-5)


@has_bytecode
def test_every_pickled_built_in_model_is_todays(everything):
    made = [getattr(jg, name)(**arguments) for name, arguments in BUILT_IN]
    stored = everything[0]["built_in"]
    assert stored and stored == made[: len(stored)]  # newer models come after them


def test_every_built_in_model_is_stored_as_its_constructor():
    made = {name: getattr(jg, name)(**arguments) for name, arguments in BUILT_IN}
    assert all(model.recipe.constructor == name for name, model in made.items())
    returns = {name: getattr(getattr(jg, name), "__annotations__", {}) for name in jg.__all__}
    assert {name for name in returns if returns[name].get("return") is jg.Model} == set(made)
    symmetric = made["softmax"].symmetric
    assert pickle.loads(pickle.dumps(symmetric)) == symmetric != made["softmax"]


@has_bytecode
def test_a_pickled_model_may_use_a_built_in_one(everything):
    for model in everything[0]["own"]:
        for copy in model, pickle.loads(pickle.dumps(model)):
            assert copy.nll(0.5, 2.0) == pytest.approx(np.exp(0.5) - 1)


@has_bytecode
def test_a_pickled_estimator_predicts(everything):
    loaded, expected = everything
    estimator = loaded["estimator"]
    assert estimator.solver == jg.Newton(max_iter=77)
    sorted_classes = np.array(expected["softmax"]["predict"])[:, [1, 2, 0]]
    assert_allclose(estimator.predict_proba(X), sorted_classes, rtol=1e-10)


@has_bytecode
def test_a_pickled_path_refits():
    # The first release could not pickle a path.
    path = jg.load(HERE / "format1/everything.pickle", trusted=True)["path"]
    expected = json.loads((HERE / "format1/everything.json").read_text())["path"]
    path = pickle.loads(pickle.dumps(path))
    assert str(path) == expected["summary"]
    assert_allclose(path.fit().params, expected["params"], atol=1e-7)


def strings_in(contents):
    for _, argument, _ in pickletools.genops(contents):
        if isinstance(argument, bytes) and argument[:2] in (b"\x80\x04", b"\x80\x05"):
            yield from strings_in(argument)
        elif isinstance(argument, str):
            yield argument


@has_bytecode
def test_a_new_pickle_names_no_private_module():
    loaded = jg.load(HERE / "format1/everything.pickle", trusted=True)
    del loaded["own"], loaded["status"]
    modules = {s.partition(":")[0] for s in strings_in(pickle.dumps(loaded)) if "jaxglm" in s}
    assert modules == {"jaxglm", "jaxglm.sklearn", "jaxglm.special"}
