"""Recognise a table of numbers as a product of familiar functions of η and y."""

from collections.abc import Iterator
from itertools import combinations, takewhile

import numpy as np
from scipy.special import expit, ndtr

Atoms = dict[str, np.ndarray]


def familiar_functions(names: list[str], u: np.ndarray, y: np.ndarray) -> Atoms:
    """Functions, by name, on a grid of the local parameters `u` and the responses `y`."""
    atoms: Atoms = {}
    if names[0] == "η":
        eta = u[..., 0]
        density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        atoms |= {"σ(η)": expit(eta), "(1 − σ(η))": expit(-eta), "φ(η)": density}
        atoms |= {"Φ(η)": ndtr(eta), "(1 − Φ(η))": ndtr(-eta)}
    for j, name in enumerate(names[:4]):
        atoms |= {name: u[..., j], f"exp({name})": np.exp(u[..., j])}
    columns = {"y": y} if y.ndim == 2 else {f"y[{j}]": y[..., j] for j in range(y.shape[-1])[:3]}
    for name, column in columns.items():
        atoms |= {name: column, f"(1 − {name})": 1 - column}
    return atoms


def name_product(
    values: np.ndarray, atoms: Atoms, longest: int = 3
) -> tuple[int, float, str] | None:
    """The shortest product of which `values` is a multiple, as (length, multiple, name)."""
    known = np.isfinite(values)
    values = values[known]
    if len(values) < 4 or not values.any():
        return None
    floor = 1e-9 * abs(values).max()
    for powers in takewhile(lambda powers: len(powers) <= longest, _products(list(atoms))):
        product = np.prod([atoms[name] ** p for name, p in powers] or [known], axis=0)[known] * 1.0
        amount = (values @ product) / (product @ product)
        if (abs(values - amount * product) <= 1e-5 * abs(values) + floor).all():
            above, below = (
                [name + " ²³"[abs(p) - 1].strip() for name, p in powers if p * side > 0]
                for side in (1, -1)
            )
            return len(powers), float(amount), "/".join(["·".join(above) or "1", *below])
    return None


def _products(names: list[str]) -> Iterator[tuple[tuple[str, int], ...]]:
    """Up to three different atoms with their powers, simplest first."""
    yield ()
    for length, powers in ((1, (1, -1, 2, -2, 3, -3)), (2, (1, -1, 2, -2)), (3, (1, -1))):
        choices = combinations([(name, p) for name in names for p in powers], length)
        distinct = (chosen for chosen in choices if len(dict(chosen)) == length)
        yield from sorted(distinct, key=lambda chosen: sum(abs(p) for _, p in chosen))
