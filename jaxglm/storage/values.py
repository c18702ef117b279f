"""Python values as JSON and arrays, exactly. Only the types listed here are ever built."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from ..backend.arrays import PyTree
from ..backend.optional import require

if TYPE_CHECKING:
    import pandas as pd


class _Type(NamedTuple):
    """How to take a value apart into simpler ones, and to build it from them."""

    parts: Callable[..., Iterable[object]]
    build: Callable[..., object]


def _pandas() -> ModuleType:
    return require("pandas", "formula")


def _clock(kind: type[dt.time] | type[dt.datetime]) -> _Type:
    return _Type(
        lambda x: [x.replace(tzinfo=None).isoformat(), x.tzinfo, x.fold],
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


def _timestamp(instant: np.datetime64, zone: dt.timezone | ZoneInfo | None) -> "pd.Timestamp":
    stamp = _pandas().Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


# These names are part of the format.
_COLLECTIONS = {
    "tuple": _Type(list, lambda *items: items),
    "set": _Type(list, lambda *items: set(items)),
    "frozenset": _Type(list, lambda *items: frozenset(items)),
    "dict": _Type(lambda x: map(list, x.items()), lambda *pairs: dict(pairs)),
}
_SCALARS = {
    "float": _Type(lambda x: [repr(x)], float),  # JSON has no infinity or NaN
    "complex": _Type(lambda x: [x.real, x.imag], complex),
    "bytes": _Type(lambda x: [x.hex()], bytes.fromhex),
    "range": _Type(lambda x: [x.start, x.stop, x.step], range),
    "decimal.Decimal": _Type(lambda x: [str(x)], Decimal),
    "fractions.Fraction": _Type(lambda x: x.as_integer_ratio(), Fraction),
    "uuid.UUID": _Type(lambda x: [str(x)], UUID),
    "datetime.date": _Type(lambda x: [x.isoformat()], dt.date.fromisoformat),
    "datetime.time": _clock(dt.time),
    "datetime.datetime": _clock(dt.datetime),
    "datetime.timedelta": _Type(lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "datetime.timezone": _Type(lambda x: x.__getinitargs__(), dt.timezone),
    "zoneinfo.ZoneInfo": _Type(lambda x: [x.key], ZoneInfo),
    "pandas.Timestamp": _Type(lambda x: [x.asm8, x.tzinfo], _timestamp),
    "pandas.Timedelta": _Type(lambda x: [x.asm8], lambda span: _pandas().Timedelta(span)),
    "pandas.Period": _Type(
        lambda x: [x.ordinal, x.freqstr], lambda n, freq: _pandas().Period(ordinal=n, freq=freq)
    ),
    "pandas.Interval": _Type(
        lambda x: [x.left, x.right, x.closed], lambda *parts: _pandas().Interval(*parts)
    ),
}
_TYPES = _COLLECTIONS | _SCALARS


def encode(value: PyTree, arrays: dict[str, np.ndarray]) -> PyTree:
    """The value as JSON, with `{"$type": parts}` for what JSON lacks. Its arrays join `arrays`."""
    # By exact type: a subclass, such as an enumeration, would come back as something else.
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, arrays) for item in value]
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU":
        arrays[member := f"{len(arrays)}.npy"] = np.asarray(value)
        return {"$array" if kind is np.ndarray else "$scalar": member}
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")
    if name not in _TYPES:
        raise ValueError(f"a file cannot hold {value!r}, which is of type {name}")
    parts = list(_TYPES[name].parts(value))
    encoded = {f"${name}": encode(parts, arrays)}
    if name in _SCALARS and repr(_SCALARS[name].build(*parts)) != repr(value):
        raise ValueError(f"a file cannot hold {value!r} exactly")
    return encoded


def decode(encoded: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The inverse of `encode`."""
    if isinstance(encoded, list):
        return [decode(item, arrays) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if not any(key.startswith("$") for key in encoded):
        return {key: decode(item, arrays) for key, item in encoded.items()}
    ((tag, parts),) = encoded.items()
    if tag in ("$array", "$scalar"):
        return arrays[parts] if tag == "$array" else arrays[parts][()]
    return _TYPES[tag[1:]].build(*decode(parts, arrays))


def is_plain(value: object) -> bool:
    """Whether a file can hold this value."""
    try:
        encode(value, {})
    except ValueError:
        return False
    return True
