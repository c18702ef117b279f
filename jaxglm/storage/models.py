"""A model in a record: a built-in one by its constructor, and a user's own by its values."""

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.pickling import Record
from ..backend.precision import HOST
from ..models.model import Model, Recipe
from ..models.parts import build

_ROWS = 240
# Counts, proportions, signs and outliers. Those outside a model's range give NaN.
_RESPONSES = (0, 1, 2, 3, 7, 40, 1500, 0.01, 0.25, 0.5, 0.9, 1.5, -1, -2.5, -300)
# Most η are small. Between about 10 and 40, a naive NLL is mostly rounding error, which differs
# between machines. The large ones find a threshold that the small ones never reach.
_SMALL, _LARGE = 4.0, (50.0, 300.0)
# Enough for a constant that was rounded to float32, or for another release of JAX.
_TOLERANCE = 1e-6


def model_record(model: Model, fitted: np.ndarray) -> Record:
    """What identifies the model. `fitted` holds the extras of one fit."""
    if model.recipe:
        return model.recipe._asdict()
    u, y = _test_rows(model, fitted)
    return {
        "name": model.name,
        "predictor_names": model.predictor_names,
        "declared": _declared(model),
        "table": {"u": u, "y": y, **_values(model, u, y)},
    }


def model_from(record: Record | None, given: Model | None, penalised: bool) -> Model:
    """The model that was fitted. One that is `given` must be the same."""
    if given and penalised and given.symmetric:
        given = given.symmetric
    if record and "constructor" in record:
        model = build(Recipe(**record))
        if given and given.recipe != model.recipe:
            raise ValueError(
                f"the model differs from the one that was fitted, the built-in {model.name} "
                "model: leave out model="
            )
        return model
    if given is None:
        name = f", {record['name']}," if record else ","
        raise ValueError(
            f"this fit is of your own model{name} and a file holds no code: pass it again, as "
            "jg.load(path, model=...)"
        )
    if record is None:  # a pickle of format 0 has nothing to compare with
        return given
    if difference := _difference(record, given):
        raise ValueError(f"the model differs from the one that was fitted: {difference}")
    names = {key: record[key] for key in ("name", "predictor_names")}
    if all(getattr(given, key) == value for key, value in names.items()):
        return given
    return Model(**given.arguments | names)  # so that the summary stays the same


def _declared(model: Model) -> Record:
    arguments = model.arguments
    keys = "predictors responses classes dispersion is_likelihood absorbs_intercept"
    return {key: arguments[key] for key in keys.split()} | {
        "extra": [[name, list(np.shape(start))] for name, start in model.extra.items()],
        **{key: arguments[key] is not None for key in ("mean", "constant", "symmetric")},
    }


def _test_rows(model: Model, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of η and extras, with a response for each. The record keeps them."""
    rng = np.random.default_rng(0)
    eta = rng.uniform(-_SMALL, _SMALL, (_ROWS, model.predictors))
    eta[::3] = np.abs(eta[::3]) / _SMALL  # an identity link may allow only these
    eta[::8] = np.sign(eta[::8]) * rng.choice(_LARGE, eta[::8].shape)
    # Extras stay near the start or the estimate, where any constraint on their order holds.
    centres = np.array([model.starts, np.where(np.abs(fitted) < _LARGE[0], fitted, model.starts)])
    extras = centres[rng.integers(2, size=_ROWS)] + rng.uniform(-0.1, 0.1, (_ROWS, 1))
    responses = range(len(model.classes)) if model.classes else _RESPONSES
    y = rng.choice(responses, _ROWS if model.responses == 1 else (_ROWS, model.responses))
    return np.hstack([eta, extras]), y.astype(float)


def _values(model: Model, u: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """The NLL at each row, and the mean and the constant if the model declares them."""
    likelihood = model.traced(HOST)

    def row(u: jax.Array, y: jax.Array) -> dict[str, jax.Array]:
        allowed = jnp.where(likelihood.allows(y[..., None])[0], 1, np.nan)
        values = {"nll": likelihood.nll(u, y) * allowed}
        if likelihood.mean:
            values["mean"] = likelihood.mean(u)
        if likelihood.constant:
            values["constant"] = likelihood.constant(y, *jnp.array([2.0, 0.7])) * allowed
        return values

    with HOST.scope():
        return HOST.deliver(jax.jit(jax.vmap(row))(u, y))


def _difference(record: Record, model: Model) -> str | None:
    """The first way in which the model is not the recorded one."""
    declared, table = _declared(model), record["table"]
    for key, then in record["declared"].items():
        if declared[key] != then:
            return f"it declares {key}={declared[key]!r}, not {then!r}"
    u, y, k = table["u"], table["y"], model.predictors
    size = np.abs(u[:, :k]).max(axis=1)
    for name, now in _values(model, u, y).items():
        then = table[name]
        if now.shape != then.shape:
            return f"its {name} has shape {now.shape[1:]}, not {then.shape[1:]}"
        a, b = now.reshape(len(u), -1), then.reshape(len(u), -1)
        # Two ways to write one NLL may overflow in different places.
        overflows = (size[:, None] > _SMALL) & ~(np.isfinite(a) & np.isfinite(b))
        same = np.isclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True) | overflows
        if not same.all():
            i = np.where(same.all(axis=1), np.inf, size).argmin()  # the easiest to check by hand
            return f"at eta={u[i, :k]} and y={y[i]}, its {name} is {now[i]}, not {then[i]}"
    return None
