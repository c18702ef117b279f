"""Finding parameters by name, among the flat estimates, which always start with an intercept."""

import numpy as np

from .record import FitRecord


def flat_names(fit: FitRecord) -> list[str]:
    """`name`, or `predictor:name` with several predictors, and then the extras."""
    names = list(fit.names if fit.description.intercept else ("", *fit.names))
    if fit.model.predictors > 1:
        names = [
            f"{predictor}:{name}" for name in names for predictor in fit.description.predictor_names
        ]
    for name, shape in fit.likelihood.form.extra_shapes:
        names += [name + (str(list(index)) if index else "") for index in np.ndindex(shape)]
    return names


def positions_of(fit: FitRecord, name: str | int) -> list[int]:
    """The parameters that a name stands for: one of them, a column, a term or an extra.

    A number counts along `fit.cov`.
    """
    names, layout = flat_names(fit), fit.description.layout
    first, positions = layout.first, np.arange(layout.size)
    if isinstance(name, int | np.integer) and 0 <= name < len(names) - first:
        return [first + int(name)]
    table = layout.table(positions)
    groups = {term: table[1:][list(columns)] for term, columns in fit.description.terms}
    groups |= dict(zip(fit.names, table[len(table) - len(fit.names) :], strict=True))
    groups |= fit.likelihood.form.name_extras(layout.extras_of(positions))
    groups |= {names[position]: np.array(position) for position in range(first, len(names))}
    if name not in groups:
        raise ValueError(f"the fit has no parameter or term {name!r}; it has {names[first:][:30]}")
    return np.ravel(groups[str(name)]).tolist()


def position_of(fit: FitRecord, name: str | int) -> int:
    """The one parameter that a name stands for."""
    positions, names = positions_of(fit, name), flat_names(fit)
    if len(positions) != 1:
        raise ValueError(
            f"{name!r} is several parameters: name one of {[names[i] for i in positions]}"
        )
    return positions[0]
