"""Levels, names and constants come back exactly, or are refused."""

import datetime as dt
import enum
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

from jaxglm.storage.archive import pack, unpack

PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    *(None, True, 1, 2**80, 1.0, -0.0, 0.1 + 0.2, np.inf, np.nan, 1j, "1", "é\0\ud800", b"\xff"),
    *((1, ("a", None)), [(), []], {1: 2, "1": 3}, {"$tuple": [1]}, {3}, frozenset("a"), range(3)),
    *(Decimal("1.10"), Fraction(1, 3), UUID(int=5), np.float32(0.1), np.int8(3), np.str_("a")),
    *(np.array([[1, np.nan]]), np.array(["a", "bc"]), np.array(2), np.datetime64("2020-01", "M")),
    *(dt.date(2020, 1, 2), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3), dt.datetime(2020, 1, 2)),
    dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
    dt.datetime(2020, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=5.5), "IST")),
    *(pd.Timestamp("2020-01-02 03:04:05.123456789"), pd.Timestamp("2020-01-02", tz="UTC")),
    *(pd.Timestamp("2020-07-02", tz=PARIS), pd.Timedelta(5, "ns"), pd.Period("2020Q3")),
    *pd.cut([0.1, 0.7], 2).categories,
    *pd.interval_range(0, 1, closed="left"),
    *pd.interval_range(pd.Timestamp("2020-01-01"), periods=1),
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_comes_back_exactly(value):
    back = unpack(pack({"value": value}), "file")["value"]
    assert (type(back), repr(back)) == (type(value), repr(value))


@pytest.mark.parametrize(
    "value",
    [
        enum.IntEnum("Grade", "LOW").LOW,
        np.array([None]),
        np.ma.array([1.0]),
        dt.datetime(2020, 1, 2, tzinfo=tz.tzlocal()),
        len,
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_other_value_is_refused(value):
    with pytest.raises(ValueError, match="cannot be saved: a file cannot hold"):
        pack({"levels": ("a", value)})
