"""Pickles that outlive a release: they hold a versioned record, and name nothing private."""

import io
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import cloudpickle

from .arrays import PyTree

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# The version of every record, in a file or a pickle. docs/saving.md says when it must rise.
VERSION = 1

Record = dict[str, PyTree]  # what is stored of an object: plain values and arrays, nested
Reduced = tuple[Callable[..., object], tuple[object, ...]]  # what `__reduce__` returns


@dataclass(frozen=True)
class Public:
    """A callable such as `"jaxglm:poisson"`. Pickle would name the module that defines it."""

    name: str

    def __call__(self, *args: object, **kwargs: object) -> object:
        return resolve_name(self.name)(*args, **kwargs)

    def __reduce__(self) -> Reduced:
        return resolve_name, (self.name,)


def reduced(kind: str, record: Record) -> Reduced:
    """Pickle an object as its record. The version is outside it, so that it is read first."""
    stream = io.BytesIO()
    _Pickler(stream).dump(record)
    return Public("jaxglm:_unpickle"), (kind, VERSION, stream.getvalue())


def reduced_settings(settings: "DataclassInstance") -> Reduced:
    """Pickle a public dataclass as a call of its constructor."""
    arguments = {item.name: getattr(settings, item.name) for item in fields(settings)}
    return reduced("call", {"constructor": type(settings), "arguments": arguments})


def check_version(version: int, source: str) -> None:
    """Refuse a record of a later release, whose fields may mean something else."""
    if version > VERSION:
        raise ValueError(
            f"{source} is in format {version}, of a newer jaxglm, and this one reads formats up "
            f"to {VERSION}: upgrade jaxglm"
        )


class _Pickler(cloudpickle.Pickler):
    """Stores a lambda or a function of `__main__` by value, and what it uses of ours by name."""

    def reducer_override(self, value: object) -> object:
        name = _public_names().get(id(value))
        return Public(name).__reduce__() if name else super().reducer_override(value)


@cache
def _public_names() -> dict[int, str]:
    modules = map(resolve_name, ("jaxglm", "jaxglm.special"))
    return {id(getattr(m, name)): f"{m.__name__}:{name}" for m in modules for name in m.__all__}
