"""Name the mistake in a wrong formula, by finding the simplest change that explains it.

Each explanation is a hypothesis about the whole table of results, and must hold at every
ordinary point to the same tolerance that a right formula meets.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

import numpy as np

from .function_target import FunctionTarget
from .matching import coefficients, common_ratio, explains, number
from .model_target import ModelTarget
from .report import DATA_FREE, FISHER, Finding
from .row_diagnosis import RowStudy, miscounted_rows
from .target import Vector
from .terms import altered_term, pieces
from .trial import Sample, Trial, Unusable, stack


def diagnose(trial: Trial, near: list[Sample], bad: Sample) -> list[Finding]:
    """The causes of a disagreement, best first. `bad` is one sample that shows it."""
    if not bad.is_finite:
        return [Finding("other", f"yours is NaN or infinite where the {trial.noun} is finite.")]
    finite = [sample for sample in near if sample.is_finite]
    table = stack(finite)
    if finding := small_term(trial, table):
        findings = [finding]
    elif table.agrees:
        findings = _as_a_whole(trial, stack([*finite, bad]))
    else:
        findings = _as_a_whole(trial, table) or _in_part(trial, table)
    if not trial.has_right_shape and all(finding.cause != "layout" for finding in findings):
        findings.append(Finding("layout", trial.wrong_shape()))
    if findings:
        return findings
    if all(_remains_without_rows(trial, sample) for sample in (finite[-1], bad)):
        return [DATA_FREE]
    if any(sample.agrees for sample in near[trial.order == 0 :]):
        message = (
            "yours is right at some points and wrong at others. Look for a clip, a guard or a "
            "branch that the function itself does not have."
        )
        return [Finding("other", message)]
    return [Finding("other", f"yours differs from the {trial.noun} in no way that has a name.")]


def _remains_without_rows(trial: Trial, sample: Sample) -> bool:
    """Whether a sum over no rows gives exactly the formula's error."""
    if trial.target.rows and trial.reduction == "sum":
        with suppress(Unusable):
            rest = trial.sample(sample.point, np.array([], int)).yours
            unexplained = abs(sample.yours - sample.right - rest)
            return bool(rest.any() and (unexplained <= 10 * sample.rounding).all())
    return False


def small_term(trial: Trial, table: Sample) -> Finding | None:
    """A stray term, however small, that explains the difference down to rounding."""
    strict = table._replace(size=np.zeros_like(table.size))
    if (strict.excess > 3).any(1).sum() < 3 or common_ratio(strict) is not None:
        return None
    for term, words in _stray_terms(trial, table):
        if found := coefficients(strict._replace(yours=table.yours - table.right), term):
            return _stray(trial, found[0], words)
    return None


def _as_a_whole(trial: Trial, table: Sample) -> list[Finding]:
    """The right result or the information, but rearranged, scaled or with a stray term."""
    target = trial.target
    # What the formula may be, and what that would mean.
    candidates: list[tuple[Sample, list[Finding]]] = [(table, [])]
    if isinstance(target, ModelTarget) and trial.order == 2:
        candidates += [(fisher, [FISHER]) for fisher in _information(trial, target, table)]
    for base, known in candidates:
        for order, layout in _layouts(trial, base):
            arranged = Sample(base.point, base.yours, *(part[:, order] for part in base[2:]))
            if found := coefficients(arranged, arranged.right):
                return known + layout + _scale_findings(trial, found[0])
    for base, known in candidates:
        for term, words in _stray_terms(trial, table):
            if found := coefficients(base, base.right, term):
                return [*known, _stray(trial, found[1], words), *_scale_findings(trial, found[0])]
    return []


def _in_part(trial: Trial, table: Sample) -> list[Finding]:
    """A mistake in some entries, some rows, one factor or one term."""
    target = trial.target
    if isinstance(target, FunctionTarget):
        inside = altered_term(table, pieces(target.fn, trial.order, table.point))
    else:
        assert isinstance(target, ModelTarget)
        if inside := miscounted_rows(trial, table):
            return [inside.finding, *_scale_findings(trial, inside.scale)]
        inside = RowStudy(trial, target).explain(table)
    if inside is None:
        return _entries(trial, table)
    if inside.finding != FISHER and (entries := _entries(trial, table)):
        return entries + [inside.finding] * (inside.finding.cause != "other")
    return [inside.finding, *_scale_findings(trial, inside.scale)]


def _scale_findings(trial: Trial, scale: float) -> list[Finding]:
    """What it means that a formula is `scale` times what it should be."""
    rows, noun, scale = trial.target.rows, trial.noun, float(scale)
    nouns = {"nll": "negative log-likelihood", "loglik": "log-likelihood"}
    other = "loglik" if trial.of == "nll" else "nll"
    is_one = np.isclose(abs(scale), 1, rtol=2e-6, atol=0)
    is_mean = trial.reduction != "mean" and np.isclose(abs(scale) * (rows or 0), 1, 1e-5, 0)
    is_sum = trial.reduction == "mean" and np.isclose(abs(scale), rows or 0, 1e-5, 0)
    quantity = nouns[other if scale < 0 else trial.of]
    amount = f"1/{rows}" if is_mean else number(abs(scale))
    claim = f"yours is {'−' * (scale < 0)}{amount} {'of' if abs(scale) < 1 else 'times'} the {noun}"
    findings = []
    if scale < 0:
        advice = f', as for the {quantity}. Negate it, or pass of="{other}".'
        findings.append(Finding("sign", f"yours has the opposite sign{advice if rows else '.'}"))
    if is_one:
        return findings
    if is_mean:
        advice = f": it is that of the mean {quantity}. Drop the division by the number of rows"
        advice += ', or pass reduction="mean".' if trial.reduction == "sum" else "."
    elif is_sum:
        advice = (
            f': it is that of the summed {quantity}. Divide by {rows}, or pass reduction="sum".'
        )
    else:
        advice = f". Multiply it by {number(1 / abs(scale))}."
    return [*findings, Finding("factor", claim + advice)]


def _information(trial: Trial, target: ModelTarget, table: Sample) -> Iterator[Sample]:
    """The table with the expected information for its truth, if that is another matrix."""
    matrices = [target.information(point) for point in table.point]
    if matrices[0] is not None:
        fisher = trial.convention() * np.array(matrices)
        if (abs(fisher - table.right) > table.tolerance).any():
            size = np.where(np.isnan(fisher), np.inf, table.size + abs(fisher))
            yield table._replace(right=np.nan_to_num(fisher), size=size)


def _layouts(trial: Trial, table: Sample) -> Iterator[tuple[Vector, list[Finding]]]:
    """Rearrangements of the flat result, the right one first."""
    entries = np.arange(trial.size**trial.order)
    if trial.has_right_shape:
        yield entries, []
    else:
        yield entries, [Finding("layout", trial.wrong_shape())]
    if trial.order == 0:
        return
    square = entries.reshape((trial.size,) * trial.order)
    expected = "the order of params" + ".ravel()" * (len(trial.target.shape) > 1)
    for order, words in [*trial.target.orders(), *_matched_order(trial, table)]:
        message = f"yours has the right numbers, but {words}. Use {expected}."
        yield square[np.ix_(*[order] * trial.order)].ravel(), [Finding("layout", message)]
    tensor = entries.reshape(trial.target.shape * trial.order)
    for axes in permutations(range(tensor.ndim)) if tensor.ndim <= 4 else ():
        message = f"yours has its axes in the order {axes}. Its shape should be {tensor.shape}."
        yield tensor.transpose(axes).ravel(), [Finding("layout", message)]


def _matched_order(trial: Trial, table: Sample) -> Iterator[tuple[Vector, str]]:
    """The order in which the entries' magnitudes match, which no constant factor changes."""
    stride = trial.size + 1 if trial.order == 2 else 1
    yours, right = (abs(side[:, ::stride]).sum(0) for side in (table.yours, table.right))
    order = np.argsort(right)[np.argsort(np.argsort(yours))]
    yield order, f"lists the parameters in the order {order.tolist()}"


def _stray_terms(trial: Trial, table: Sample) -> Iterator[tuple[Vector, str]]:
    """Terms that do not depend on the data, such as a penalty's, at the table's points."""
    theta, start = table.point, trial.target.probes[0].point
    masks = {"": np.ones(trial.size), " in some entries, as a penalty would": trial.target.slopes}
    for where, mask in masks.items():
        if trial.order == 0:
            yield ((theta**2 - start**2) @ mask)[:, None], f" × ‖θ‖²{where}"
            yield ((abs(theta) - abs(start)) @ mask)[:, None], f" × ‖θ‖₁{where}"
            yield ((theta - start) @ mask)[:, None], f" × Σθ{where}"
        elif trial.order == 1:
            yield theta * mask, f" × θ{where}"
            yield np.sign(theta) * mask, f" × sign(θ){where}"
        else:
            yield np.tile(np.diag(mask * 1.0).ravel(), (len(theta), 1)), f" × I{where}"
    if trial.order:
        yield np.ones_like(table.right), " in every entry"


def _stray(trial: Trial, amount: float, words: str) -> Finding:
    amount /= trial.target.rows if trial.target.rows and trial.reduction == "row" else 1
    return Finding("missing_term", f"yours adds the term {amount:.4g}{words}. Remove it.")


def _entries(trial: Trial, table: Sample) -> list[Finding]:
    """The wrong entries, if the others are right, perhaps up to one sign or factor."""
    telling = (abs(table.right) > 100 * table.tolerance).any(0)
    rows = trial.target.rows or 1
    options = []
    for scale in (1, -1, 1 / rows, -1 / rows, rows, -rows):
        wrong = ~explains(table, scale * table.right, scale).all(0)
        options.append(((~wrong & telling).sum(), scale, wrong))
    right_count, scale, wrong = options[0] if options[0][0] else max(options, key=lambda o: o[0])
    if not right_count or not wrong.any():
        return []
    words = []
    for index in np.flatnonzero(wrong)[:6]:
        ratio = common_ratio(Sample(table.point, *(part[:, [index]] for part in table[1:])))
        how = "" if ratio is None else f" is {number(ratio / scale)} times the right value"
        words.append(trial.entry(index) + (" is 0" if not table.yours[:, index].any() else how))
    more = f"; and {wrong.sum() - 6} more" if wrong.sum() > 6 else ""
    count = f"{wrong.sum()} of {wrong.size} entries"
    message = f"yours is right but for {count}: {'; '.join(words)}{more}."
    return [Finding("entries", message), *_scale_findings(trial, scale)]
