"""Pickles of format 0, which jaxglm 0.1.0 wrote, as records of format 1.

They name that release's private classes and functions. Each name gets a stand-in here, which only
holds what the pickle puts in it. Of today's package, only public names and the record are used.
"""

import io
import math
import pickle
import re
from collections import namedtuple
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.pickling import Public, Record, Reduced
from ..data.coding import TermColumns
from ..data.labels import Levels
from ..models.model import Model
from .record import Stored

_PUBLIC_MODULES = ("jaxglm", "jaxglm.plot", "jaxglm.sklearn", "jaxglm.special")
_SETTINGS = ("Newton", "LBFGS", "GradientDescent", "Ridge", "Lasso", "ElasticNet")
_STRUCTURES = {
    "design.coding.Coding",
    "design.frames.FrameEncoder",
    "fitting.description.Description",
    "fitting.stages.Estimate",
    "formula.evaluation.Scope",
    "formula.parsing.Factor",
    "formula.parsing.Parsed",
    "models.likelihood.Form",
}
_TUPLES = {
    "fitting.result.Totals": namedtuple("Totals", "loglik deviance"),
    "solvers.search.History": namedtuple("History", "params loss"),
}
# Each built-in NLL, with a constructor and link that give it.
_NLLS = {
    "classification._logit": ("binomial", "logit"),
    "classification._probit": ("binomial", "probit"),
    "classification._cloglog": ("binomial", "cloglog"),
    "classification._log": ("binomial", "log"),
    "classification._cauchit": ("binomial", "cauchit"),
    "classification._softmax": ("softmax", None),
    "classification._softmax_with_reference": ("softmax", None),
    "classification._ordinal": ("ordinal", None),
    "classification._perceptron": ("perceptron", None),
    "continuous._gaussian": ("gaussian", None),
    "continuous._gamma_log": ("gamma", "log"),
    "continuous._gamma_inverse": ("gamma", "inverse"),
    "continuous._inverse_gaussian_log": ("inverse_gaussian", "log"),
    "continuous._inverse_gaussian_canonical": ("inverse_gaussian", "1/mu^2"),
    "continuous._inverse_gaussian_inverse": ("inverse_gaussian", "inverse"),
    "continuous._tweedie": ("tweedie", None),
    "continuous._beta": ("beta", None),
    "continuous._student_t": ("student_t", None),
    "counts._log": ("poisson", "log"),
    "counts._identity": ("poisson", "identity"),
    "counts._softplus": ("poisson", "softplus"),
    "counts._negative_binomial": ("negative_binomial", None),
    "counts._zero_inflated": ("zero_inflated_poisson", None),
}
_PART = re.compile(r"models\.(draws\.|(classification|continuous|counts|parts)\._)|special\._")


class Unpickler(pickle.Unpickler):
    """Reads a pickle of any format. `make_fit` turns a record and its code into a `Fit`."""

    def __init__(self, contents: bytes, make_fit: Callable[[Stored], object]) -> None:
        super().__init__(io.BytesIO(contents))
        self.make_fit = make_fit

    def find_class(self, module: str, name: str) -> object:
        if module == "cloudpickle.cloudpickle" and name in _HOOKS:
            return partial(_HOOKS[name], super().find_class(module, name))
        if module.startswith("jaxglm.") and (found := self._stand_in(module, name)):
            return found
        return super().find_class(module, name)

    def _stand_in(self, module: str, name: str) -> object:
        match path := f"{module.removeprefix('jaxglm.')}.{name}":
            case "fitting.result._restore":
                return lambda *state: self.make_fit(_fit(*state))
            case "models.model._restore":
                return lambda data: _model(Unpickler(data, self.make_fit).load())
            case "formula.encoder._restore":
                return lambda data: Unpickler(data, self.make_fit).load()
            case "models.parts._Bound":
                return _Part
        if path in _STRUCTURES:
            return _Structure
        if _PART.match(path):
            return _Part(path.removeprefix("models."))
        if name in _SETTINGS:
            return type(name, (_Settings,), {})
        if module not in _PUBLIC_MODULES and name in resolve_name("jaxglm:__all__"):
            return resolve_name(f"jaxglm:{name}")
        return _TUPLES.get(path)


class _Structure:
    """A dataclass, as its attributes."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> PyTree: ...


class _Settings:
    """A solver or a penalty. It is in its container before it has its state, so it must turn."""

    def __setstate__(self, state: Record) -> None:
        made = resolve_name(f"jaxglm:{type(self).__name__}")(**state)
        vars(self).update(vars(made))
        self.__class__ = type(made)


class _Part:
    """A private function of a built-in model, and the settings that were bound to it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings: Record = {}

    def __setstate__(self, bound: Record) -> None:
        self.name, self.settings = bound["fn"].name, dict(bound["settings"])

    # A user's function may have taken the NLL out of a built-in model.
    def __call__(self, *args: Array, **extra: Array) -> Array:
        return _built_in(self).row_nll(*args, **extra)

    def __reduce__(self) -> Reduced:
        return getattr, (_built_in(self), "row_nll")


def _built_in(nll: _Part, title: str = "", classes: Levels = (0, 1)) -> Model:
    """Today's model with this NLL. The title tells apart those that share one."""
    if nll.name not in _NLLS:
        raise ValueError(f"a model in this pickle uses {nll.name}, which was private to jaxglm")
    name, link = _NLLS[nll.name]
    arguments: Record = {"link": link} if link else dict(nll.settings)
    if title == "logistic" and link == "logit":
        name, arguments = title, {}
    elif name in ("binomial", "poisson") and title.startswith("quasi"):
        name = f"quasi{name}"
    elif name in ("softmax", "ordinal"):
        arguments = {"classes": classes}
    elif "log_df" in arguments:
        # Only the logarithm was kept, and exp(log(3)) is not 3.
        df = math.exp(log_df := arguments["log_df"])
        arguments = {"df": short if math.log(short := float(f"{df:.14g}")) == log_df else df}
    model = resolve_name(f"jaxglm:{name}")(**arguments)
    return model.symmetric if nll.name.endswith("._softmax") else model


def _model(state: Record) -> Model:
    nll, form = state["row_nll"], state["form"]
    functions = {
        "mean": state["row_mean"],
        "sample": state["row_sample"],
        "valid": state["valid"],
        "constant": state["constant"],
    }
    parts = [fn for fn in functions.values() if isinstance(fn, _Part)]
    if (
        isinstance(nll, _Part)
        and state["pure"]
        and len(parts) == sum(map(bool, functions.values()))
    ):
        model = _built_in(nll, state["name"], state["classes"] or (0, 1))
        if model.name == state["name"]:
            return model
    if parts:
        raise ValueError(
            f"a model in this pickle uses {parts[0].name}, which was private to jaxglm"
        )
    starts = iter(state["starts"])
    extra = {
        name: np.fromiter(starts, float, math.prod(shape)).reshape(shape)
        for name, shape in form.extra_shapes
    }
    declared = ("predictors", "responses", "dispersion", "is_likelihood", "absorbs_intercept")
    kept = ("classes", "symmetric", "support", "predictor_names", "name", "pure")
    return Model(
        nll,
        extra=extra,
        **functions,
        **{key: getattr(form, key) for key in declared},
        **{key: state[key] for key in kept},
    )


def _fit(
    description: _Structure,
    dtype: np.dtype,
    leaves: object,
    estimate: _Structure,
    totals: NamedTuple,
) -> Stored:
    """The leaves are those of the model's trace, which is made again."""
    record = dict(vars(description), dtype=dtype.name, model=None)
    coding = record["coding"] = dict(vars(description.coding))
    encoder = coding["encoder"]
    context: dict[str, object] = {}
    if isinstance(encoder, list):
        coding["encoder"], context = _formula(*encoder)
    elif encoder is not None:
        columns, all_levels = encoder.columns, encoder.all_levels
        coding["encoder"] = {"kind": "frame", "columns": columns, "all_levels": all_levels}
    history = estimate.history and estimate.history._asdict()
    record["numbers"] = vars(estimate) | totals._asdict() | {"history": history}
    return Stored(record, description.model, context)


def _formula(
    parsed: _Structure,
    scope: _Structure,
    columns: Record,
    levels: dict[_Structure, Levels],
    all_levels: bool,
    names: tuple[str, ...],
    terms: TermColumns,
) -> tuple[Record, dict[str, object]]:
    def pair(factor: _Structure) -> list[str | bool]:
        return [factor.text, factor.is_column]

    record = {
        "kind": "formula",
        "responses": [*map(pair, parsed.responses)],
        "intercept": parsed.intercept,
        "factors": [[*map(pair, term)] for term in parsed.terms],
        "offsets": [*map(pair, parsed.offsets)],
        "constants": {},
        "context": list(scope.variables),
        "state": scope.state,
        "columns": columns,
        "levels": [[pair(factor), labels] for factor, labels in levels.items()],
        "all_levels": all_levels,
        "names": names,
        "terms": terms,
    }
    return record, scope.variables


def _module(real: Callable[[str], ModuleType], name: str) -> ModuleType:
    """With a function, cloudpickle lists each submodule whose name occurs in it, used or not."""
    is_private = name.startswith("jaxglm.") and name not in _PUBLIC_MODULES
    return ModuleType(name) if is_private else real(name)


def _function(
    real: Callable[..., object], code: CodeType, scope: dict[str, object], *rest: object
) -> object:
    """The functions of `special` are compiled, so cloudpickle stored their code, not their name."""
    if scope.get("__name__") == "jaxglm.special":
        return Public(f"jaxglm.special:{code.co_name}")
    return real(code, scope, *rest)


def _function_state(real: Callable[..., None], function: object, state: object) -> None:
    if not isinstance(function, Public):
        real(function, state)


_HOOKS: dict[str, Callable[..., object]] = {
    "subimport": _module,
    "_make_function": _function,
    "_function_setstate": _function_state,
}
