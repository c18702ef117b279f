"""`save` and `load`: what is passed again, what is refused, and what a failure leaves."""

import io
import json
import os
import pickle
from pathlib import Path
from zipfile import ZipFile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from write_samples import bend, geometric

import jaxglm as jg
from jaxglm.storage.models import model_from, model_record

HERE = Path(__file__).parent
SIMPLE, FORMULA = HERE / "format1/separated.jaxglm", HERE / "format1/formula.jaxglm"
CODE = {"model": geometric, "context": {"bend": bend}}


def edited(source, target, old, new, members=None):
    with ZipFile(source) as before, ZipFile(target, "w") as after:
        for name in before.namelist():
            contents = (members or {}).get(name, before.read(name))
            after.writestr(name, contents.replace(old, new) if ".json" in name else contents)
    return target


def test_a_batch_and_its_members_come_back(rng, tmp_path):
    X = rng.normal(size=(20, 2))
    fits = jg.fit_many(jg.gaussian(), X, rng.normal(size=(20, 3)))
    jg.save(fits, tmp_path / "all")
    jg.save(fits[1], tmp_path / "one")
    assert_array_equal(jg.load(tmp_path / "all").predict(X), fits.predict(X))
    for fit in jg.load(tmp_path / "all")[1], jg.load(tmp_path / "one"):
        assert str(fit) == str(fits[1])
        assert_array_equal(fit.predict(X), fits[1].predict(X))


def test_a_traced_fit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="traced fit"):
        jax.jit(lambda fit: jg.save(fit, tmp_path / "fit"))(jg.load(SIMPLE))


def huber(eta, y, width=30.0):
    return jnp.where(abs(y - eta) < width, (y - eta) ** 2 / 2, width * (abs(y - eta) - width / 2))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (jg.Model(lambda eta, y: huber(eta, y, 31.0)), "its nll is"),
        (jg.Model(lambda eta, y: 1.001 * huber(eta, y)), "its nll is"),
        (jg.Model(huber, valid=lambda y: y > 0), "its nll is"),
        (jg.Model(huber, dispersion=True), "dispersion=True, not False"),
        (jg.Model(huber, mean=jnp.exp), "mean=True, not False"),
    ],
)
def test_a_model_that_differs_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        model_from(model_record(jg.Model(huber), np.zeros(0)), other, False)


def test_a_declared_mean_is_compared_too():
    record = model_record(jg.Model(huber, mean=jnp.exp), np.zeros(0))
    with pytest.raises(ValueError, match="its mean is"):
        model_from(record, jg.Model(huber, mean=jnp.abs), False)


def test_a_model_may_be_renamed_and_written_another_way():
    def rewritten(eta, y):
        return (y + 1) * jnp.log1p(jnp.exp(eta)) - y * eta

    assert str(jg.load(FORMULA, **CODE | {"model": rewritten})) == str(jg.load(FORMULA, **CODE))


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (FORMULA, {}, "your own model, geometric.*model="),
        (FORMULA, {"model": geometric}, "reads 'bend'"),
        (FORMULA, CODE | {"model": jg.poisson()}, "model differs"),
        (SIMPLE, {"model": jg.poisson("identity")}, "model differs"),
        (SIMPLE, {"context": [bend]}, "context must be a dict"),
        (HERE / "format0/many.pickle", {}, "trusted=True"),
        (HERE / "format0/many.pickle", {"trusted": "no"}, "True or False"),
        (HERE / "format0/many.pickle", {"trusted": True, "model": huber}, "model differs"),
        (HERE / "format0/new.csv", {}, "not written by jg.save"),
    ],
)
def test_load_says_what_it_needs(path, options, message):
    with pytest.raises(ValueError, match=message):
        jg.load(path, **options)


def test_a_penalised_softmax_takes_the_model_that_the_user_wrote():
    fit = jg.load(HERE / "format1/softmax.jaxglm", model=jg.softmax(classes=[*"cab"]))
    assert fit.params.shape == (2, 3)


def test_a_formula_with_code_needs_trust(tmp_path):
    path = edited(FORMULA, tmp_path / "fit", b"np.log(t)", b"t.map(np.log)")
    with pytest.raises(ValueError, match=r"uses t\.map"):
        jg.load(path, **CODE)
    new = {"x": [1.0], "g": ["a"], "t": [2.0]}
    assert jg.load(path, **CODE, trusted=True).predict(new) == jg.load(FORMULA, **CODE).predict(new)


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(stream := io.BytesIO(), np.array([None]))
    with pytest.raises(ValueError, match=r"damaged.*Object arrays"):
        jg.load(edited(SIMPLE, tmp_path / "fit", b"", b"", {"0.npy": stream.getvalue()}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 99', "format 99, of a newer jaxglm"),
        (b'"poisson"', b'"load"', "no model 'load'"),
        (b'"columns": 3', b'"columns": 4', "damaged: finite has shape"),
        (b'"firth"', b'"other"', "damaged.*firth"),
        (b"$array", b"$os.system", "damaged"),
    ],
)
def test_an_edited_file_is_refused(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jg.load(edited(SIMPLE, tmp_path / "fit", old, new))


def test_a_pickle_notices_that_an_imported_model_has_changed(monkeypatch):
    stored = pickle.dumps(jg.load(FORMULA, **CODE))
    monkeypatch.setattr("write_samples.softplus", jnp.exp)
    with pytest.raises(ValueError, match="model differs"):
        pickle.loads(stored)


def test_a_newer_pickle_is_refused():
    function, (kind, version, contents) = jg.load(SIMPLE).__reduce__()
    assert version == json.loads(ZipFile(SIMPLE).read("record.json"))["version"]
    with pytest.raises(ValueError, match="of a newer jaxglm"):
        function(kind, version + 1, contents)


def test_damage_is_found_or_harmless(tmp_path):
    contents, path, sound = SIMPLE.read_bytes(), tmp_path / "fit", pickle.dumps(jg.load(SIMPLE))
    for at in range(0, len(contents), 7):
        path.write_bytes(contents[:at])
        with pytest.raises(ValueError, match="damaged"):
            jg.load(path)
        path.write_bytes(contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :])
        try:
            assert pickle.dumps(jg.load(path)) == sound  # the byte was a date, say
        except ValueError as error:
            assert "damaged" in str(error)


def test_a_truncated_pickle_is_refused(tmp_path):
    (tmp_path / "fit").write_bytes((HERE / "format0/many.pickle").read_bytes()[:900])
    with pytest.raises(ValueError, match="damaged"):
        jg.load(tmp_path / "fit", trusted=True)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (path := tmp_path / "fit").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jg.save(jg.load(SIMPLE), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_save_keeps_links_and_permissions(tmp_path):
    (tmp_path / "fit").touch(0o600)
    (tmp_path / "link").symlink_to("fit")
    jg.save(jg.load(SIMPLE), tmp_path / "link")
    assert (tmp_path / "fit").stat().st_mode & 0o777 == 0o600
    assert str(jg.load(tmp_path / "fit")) == str(jg.load(SIMPLE))


def test_save_takes_a_fit_first(tmp_path):
    with pytest.raises(ValueError, match="takes a Fit, not a str"):
        jg.save("fit", jg.load(SIMPLE))
