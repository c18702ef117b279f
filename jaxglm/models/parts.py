"""What the built-in models share: arguments that compare equal, and ranges of responses."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypedDict

import jax.numpy as jnp
from jax import Array

from .model import Function, Model, Recipe

Arguments = ParamSpec("Arguments")
_CONSTRUCTORS: dict[str, Callable[..., Model]] = {}


def built_in(constructor: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """Have a constructor's models remember the call, so that they can be stored without code."""

    @wraps(constructor)
    def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Model:
        model, call = constructor(*args, **kwargs), signature(constructor).bind(*args, **kwargs)
        call.apply_defaults()  # a default may change in a later release
        arguments = {"classes": model.classes} if model.classes else dict(call.arguments)
        vars(model)["recipe"] = Recipe(constructor.__name__, arguments)
        if model.symmetric:
            vars(model.symmetric)["recipe"] = Recipe(constructor.__name__, arguments, True)
        return model

    _CONSTRUCTORS[constructor.__name__] = construct
    return construct


def build(recipe: Recipe) -> Model:
    """The built-in model of a recipe."""
    if recipe.constructor not in _CONSTRUCTORS:
        raise ValueError(f"this jaxglm has no model {recipe.constructor!r}: upgrade it")
    model = _CONSTRUCTORS[recipe.constructor](**recipe.arguments)
    return model.symmetric if recipe.symmetric and model.symmetric else model


@dataclass(frozen=True)
class _Bound:
    fn: Function
    settings: tuple[tuple[str, Hashable], ...]

    def __call__(self, *args: Array, **extra: Array) -> Array:
        return self.fn(*args, **extra, **dict(self.settings))


def bind(fn: Function, **settings: Hashable) -> Function:
    """`functools.partial`, but equal for equal settings, also after pickling."""
    return _Bound(fn, tuple(settings.items()))


def nll_for(link: str, nlls: Mapping[str, Function]) -> Function:
    """A family's NLL under the named link."""
    if not isinstance(link, str) or link not in nlls:
        raise ValueError(f"link must be one of {list(nlls)}, not {link!r}")
    return nlls[link]


def classes_from(k: int | None, classes: Sequence[Hashable] | None) -> int | Sequence[Hashable]:
    """The one of the two ways to name classes that the caller used."""
    given = [value for value in (k, classes) if value is not None]
    if len(given) != 1:
        raise ValueError("give either the number of classes, k, or their labels, classes=")
    return given[0]


def one_hot_select(values: Array, index: Array) -> Array:
    """`values[index]`, without the gather that is slow under vmap."""
    return jnp.where(jnp.arange(len(values)) == index, values, 0).sum()


def _is_positive(y: Array) -> Array:
    return y > 0


def _is_non_negative(y: Array) -> Array:
    return y >= 0


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == jnp.round(y))


def _is_proportion(y: Array) -> Array:
    return (y >= 0) & (y <= 1)


def _is_inside_unit(y: Array) -> Array:
    return (y > 0) & (y < 1)


def _is_binary(y: Array) -> Array:
    return (y == 0) | (y == 1)


class Support(TypedDict, total=False):
    """The keywords of `Model` that give the range of y."""

    valid: Callable[[Array], Array]
    support: str


POSITIVE = Support(valid=_is_positive, support="positive")
NON_NEGATIVE = Support(valid=_is_non_negative, support="at least 0")
COUNT = Support(valid=_is_count, support="a whole number of at least 0")
PROPORTION = Support(valid=_is_proportion, support="between 0 and 1")
INSIDE_UNIT = Support(valid=_is_inside_unit, support="strictly between 0 and 1")
BINARY = Support(valid=_is_binary, support="0 or 1")
