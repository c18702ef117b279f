"""Checks on the settings that solvers share."""

from numbers import Integral, Real


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_tolerance(tol: object) -> None:
    if tol is not None and not (isinstance(tol, Real) and 0 <= float(tol) < 1):
        raise ValueError(f"tol must be a number from 0 up to 1, not {tol!r}")
