"""Find a mistake inside a row's score or curvature.

The formula is called on one row at a time, with parameters chosen to give that row a set η.
That tabulates the user's own score on a grid of η by y, where its ratio to the true score, or
their difference, shows what is missing.
"""

from contextlib import suppress

import numpy as np

from .expectation import expected_curvature
from .matching import Explanation, coefficients, explains, number
from .model_target import ModelTarget
from .naming import familiar_functions, name_product
from .report import DATA_FREE, FISHER, Finding
from .terms import altered_term, pieces
from .trial import ROUNDING, SLACK, Sample, Trial, Unusable


def miscounted_rows(trial: Trial, table: Sample) -> Explanation | None:
    """The slips of a loop over rows."""
    for row, name in ((0, "first"), (-1, "last")):
        exact = [trial.target.exact(trial.order, point, np.array([row])) for point in table.point]
        one = trial.convention() * np.array([part.value for part in exact])
        for guess, words in ((table.right - one, "leaves out"), (one, "counts only")):
            for scale in (1, -1):
                if table.yours.any() and explains(table, scale * guess).all():
                    message = f"yours {words} the {name} row. Sum over all of them."
                    return Explanation(Finding("missing_term", message), scale)
    return None


class RowStudy:
    """A formula's row-level results, as arrays of (local points, rows, entries)."""

    def __init__(self, trial: Trial, target: ModelTarget) -> None:
        self.trial, self.target = trial, target
        self.noun = ("NLL", "score", "curvature")[trial.order]
        self.rows = _varied_rows(target)
        origins = [target.local(probe.point)[self.rows[0]] for probe in target.probes[:5]]
        self.u = np.repeat(np.array(origins)[:, None], len(self.rows), axis=1)
        self.y = np.array([target.y[self.rows]] * len(origins))

    def explain(self, table: Sample) -> Explanation | None:
        """The best explanation, if there is one."""
        with suppress(Unusable):
            if self._adds_to_every_subset(table):
                return Explanation(DATA_FREE, 1)
            if (grid := self._tabulate()) is not None and (found := self._read(grid)):
                return Explanation(found.finding, found.scale * self._averaging(table))
        return None

    def _read(self, grid: Sample) -> Explanation | None:
        if any(explains(grid, scale * grid.right).all((1, 2)).any() for scale in (1, -1)):
            return None  # right at some η, so the mistake is in no term or factor
        ratio = self._ratio(grid)
        if found := self._as_expectation(grid) or self._silent_rows(ratio):
            return found
        if named := list(filter(None, [self._named_factor(ratio), self._named_term(grid)])):
            return min(named, key=lambda pair: pair[0])[1]
        terms = self._pieces()
        return (
            altered_term(grid, terms)
            or self._factor_in_one_term(grid, terms)
            or self._unnamed_factor(ratio)
            or self._unnamed_term(grid)
        )

    def _adds_to_every_subset(self, table: Sample) -> bool:
        """Whether the error is the same on single rows as on all of them."""
        subsets = [self.rows[:1], self.rows[-1:]]
        singles = [self.trial.sample(table.point[-1], rows) for rows in subsets]
        gap = table.yours[-1] - table.right[-1]
        return len(self.rows) > 1 and all(
            (abs(s.yours - s.right - gap) <= s.tolerance + table.tolerance[-1]).all()
            and (abs(gap) > 2 * (s.tolerance + table.tolerance[-1])).any()
            for s in singles
        )

    def _averaging(self, table: Sample) -> float:
        """The factor that comes from taking a mean for a sum, or a sum for a mean."""
        once, twice = (self.trial.sample(table.point[-1], self.rows[[0] * n]).yours for n in (1, 2))
        if self.trial.reduction == "mean":
            return len(self.target.X) if once.any() and np.allclose(twice, 2 * once, 1e-9, 0) else 1
        return 1 / len(self.target.X) if once.any() and np.allclose(twice, once, 1e-9, 0) else 1

    def _tabulate(self) -> Sample | None:
        """Both sides for each cell, or None if the formula is not of the form Xᵀs or XᵀWX."""
        target, order = self.target, self.trial.order
        cells = self.u.shape[:2]
        right = target.by_row(*self._flat_cells())[order].reshape(*cells, -1)
        yours = np.array([[self._one_cell(u[0], row) for row in self.rows] for u in self.u])
        yours = yours * self.trial.convention(self.rows[:1])
        if order == 0:
            yours, right = yours - yours[:1], right - right[:1]
        usable = np.isfinite(yours + right).all((0, 2))
        if not usable.any():
            return None
        self.rows, self.u, self.y = self.rows[usable], self.u[:, usable], self.y[:, usable]
        yours, right = yours[:, usable], right[:, usable]
        size = abs(right) + abs(right).mean((0, 1)) / 10
        grid = Sample(self.u, yours, right, size, ROUNDING * (size + abs(yours)) + 1e-290)
        return Sample(*(part[order == 0 :] for part in grid))

    def _one_cell(self, u: np.ndarray, row: int) -> np.ndarray:
        """The formula's score or curvature for one row whose local parameters are `u`."""
        target, order, k = self.target, self.trial.order, self.target.form.predictors
        # Spread η over all columns, each in proportion to its own scale.
        x = target.X[row]
        share = x / np.where(x == 0, 1, abs(target.X).max(0)) ** 2
        point = np.r_[np.outer(share / (share @ x), u[:k]).ravel(), u[k:]]
        result = self.trial.yours(point, np.array([row]))
        if order == 0:
            return result
        jacobian = np.eye(len(u))[target.slot] * target.padded[row, target.column, None]
        inverse = (jacobian / (jacobian**2).sum(0)).T
        if order == 1:
            local = inverse @ result
            rebuilt = jacobian @ local
        else:
            local = inverse @ result.reshape(len(point), -1) @ inverse.T
            rebuilt = jacobian @ local @ jacobian.T
        has_form = np.allclose(rebuilt.ravel(), result, SLACK, 1e-12 * abs(result).max())
        return local.ravel() * (1 if has_form else np.nan)

    def _flat_cells(self) -> tuple[np.ndarray, np.ndarray]:
        return self.u.reshape(-1, self.u.shape[-1]), self.y.reshape(-1, *self.y.shape[2:])

    def _atoms(self) -> dict[str, np.ndarray]:
        return familiar_functions(self.target.local_names, self.u, self.y)

    def _pieces(self) -> np.ndarray:
        terms = pieces(self.target.likelihood.nll, self.trial.order, *self._flat_cells())
        terms = terms.reshape(len(terms), *self.u.shape[:2], -1)
        return terms[:, 1:] - terms[:, :1] if self.trial.order == 0 else terms

    def _as_expectation(self, grid: Sample) -> Explanation | None:
        if self.trial.order != 2 or not _same_along(grid.yours, 1) or _same_along(grid.right, 1):
            return None
        fisher = np.array([expected_curvature(self.target, u[0]) for u in self.u])
        size = 100 * (abs(fisher) + abs(fisher).max(1, keepdims=True) / 100)
        table = Sample(self.u[:, 0], grid.yours[:, 0], fisher, size, ROUNDING * size)
        found = coefficients(table, fisher)
        return Explanation(FISHER, found[0]) if found else None

    def _ratio(self, grid: Sample) -> np.ndarray | None:
        """Each cell's multiple of the truth, over the entries that are wrong."""
        wrong = (grid.excess > 1).any((0, 1))
        yours, right, tolerance = (a[..., wrong] for a in (grid.yours, grid.right, grid.tolerance))
        ratio = (yours * right).sum(-1) / (right**2).sum(-1)
        blank = ((abs(right) <= tolerance) & (abs(yours) <= tolerance)).all(-1)
        fits = abs(yours - ratio[..., None] * right) <= tolerance * abs(ratio[..., None]) * 10
        is_factor = self.trial.order and yours.any() and (fits.all(-1) | blank).all()
        return np.where(blank, np.nan, ratio) if is_factor and not blank.all() else None

    def _silent_rows(self, ratio: np.ndarray | None) -> Explanation | None:
        """Rows that give nothing while the others are right: one case's term is missing."""
        if ratio is None or not (silent := (ratio == 0).all(0)).any():
            return None
        rest = ratio[:, ~silent]
        if not np.allclose(rest, rest.flat[0], 1e-5, 0):
            return None
        y = self.target.y_as_given[self.rows[silent][0]]
        message = f"yours lacks the term for rows such as y = {y}, which add nothing to it."
        return Explanation(Finding("missing_term", message), rest.flat[0])

    def _named_factor(
        self, ratio: np.ndarray | None, part: str = "", longest: int = 3
    ) -> tuple[int, Explanation] | None:
        if ratio is None or not (found := name_product(1 / ratio, self._atoms(), longest)):
            return None
        length, amount, name = found
        fault, fix = f"lacks the factor {name}", "Multiply it in"
        if name.startswith("1/"):
            fault, fix = f"has the extra factor {name[2:].replace('/', '·')}", "Divide it out"
        message = f"{part}each row's {self.noun} {fault}. {fix}, and go over the chain rule."
        return length, Explanation(Finding("row_factor", message), 1 / amount)

    def _factor_in_one_term(self, grid: Sample, terms: np.ndarray) -> Explanation | None:
        for term in np.unique(terms[np.isfinite(terms).all((1, 2, 3))], axis=0):
            alone = grid._replace(yours=grid.yours - grid.right + term, right=term)
            found = self._named_factor(self._ratio(alone), "one term of ", longest=1)
            if found and np.isclose(found[1].scale, 1):
                return found[1]
        return None

    def _named_term(self, grid: Sample) -> tuple[int, Explanation] | None:
        if grid.right.shape[-1] > 1 or self.trial.order == 0:
            return None
        score = self.target.by_row(*self._flat_cells())[1].reshape(self.u.shape[:2])
        atoms = self._atoms() | ({"score": score} if self.trial.order == 2 else {})
        for scale in (1, -1):
            gap = (grid.right - scale * grid.yours)[..., 0]
            if found := name_product(gap, atoms):
                length, amount, name = found
                term = f"{number(abs(amount))}·{name}".removeprefix("1·").removesuffix("·1")
                fix = "Add" if amount * self.trial.convention() > 0 else "Subtract"
                message = f"each row's {self.noun} is off by one term. {fix} {term} to mend it."
                return length, Explanation(Finding("missing_term", message), scale)
        return None

    def _unnamed_factor(self, ratio: np.ndarray | None) -> Explanation | None:
        if ratio is None or not np.isfinite(ratio).any():
            return None
        low, high = np.nanmin(ratio), np.nanmax(ratio)
        if _same_along(ratio, 1):
            on = "on the parameters but not on y"
        elif _same_along(ratio, 0):
            on = "on y alone"
        elif low * high > 0 and self.trial.order == 1 and self._changes_sign():
            on = "on both the parameters and y"
        else:
            return None
        message = (
            f"each row's {self.noun} is off by a factor, here {low:.3g} to {high:.3g}, that "
            f"depends {on}. Look for a step of the chain rule that was skipped."
        )
        return Explanation(Finding("row_factor", message), -1 if high < 0 else 1)

    def _changes_sign(self) -> bool:
        """Whether the score takes both signs, so that a ratio of one sign is no accident."""
        score = self.target.by_row(*self._flat_cells())[1]
        return bool(((score > 0).any(0) & (score < 0).any(0)).any()) and len(self.rows) > 3

    def _unnamed_term(self, grid: Sample) -> Explanation | None:
        for scale in (1, -1):
            gap = grid.right - scale * grid.yours
            if _same_along(gap, 0):
                message = f"each row's {self.noun} is off by a term that depends on y alone."
                return Explanation(Finding("missing_term", message), scale)
            if _same_along(gap, 1):
                message = f"each row's {self.noun} is off by a term that does not depend on y."
                # With one predictor, that is as true of a wrong function as of a lost term.
                is_term = gap.shape[-1] > 1 or _same_along(grid.yours, 0)
                return Explanation(Finding("missing_term" if is_term else "other", message), scale)
        return None


def _same_along(values: np.ndarray, axis: int) -> bool:
    """Whether a table is constant along one axis, NaN aside."""
    spread = np.nanmax(values, axis) - np.nanmin(values, axis)
    limit = 1e-5 * np.nanmax(abs(values), axis) + 1e-10 * np.nanmax(abs(values))
    return values.shape[axis] > 1 and not (spread > limit).any()


def _varied_rows(target: ModelTarget) -> np.ndarray:
    """Up to eight rows with different responses."""
    usable = np.flatnonzero(target.X.any(1)) if target.X.any() else np.arange(1)
    _, first = np.unique(target.y[usable], axis=0, return_index=True)
    return usable[first[np.unique(np.linspace(0, len(first) - 1, 8).astype(int))]]
