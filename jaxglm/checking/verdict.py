"""Decide whether a formula is right, telling a mistake from a loss of digits."""

from contextlib import suppress

import numpy as np

from .diagnosis import diagnose, small_term
from .report import DATA_FREE, Finding, Verdict
from .target import NAMES, Vector
from .trial import Sample, Trial, Unusable, stack

# A difference beyond this many tolerances, where it first appears, is never put down to noise.
_MOST_NOISE = 1e4
_MOST_NOISE_EVERYWHERE = 100  # for a formula that agrees at no point
# Unevenly spaced, because rounding error can look smooth on a regular grid.
_WINDOW = np.sqrt([0, 1, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37]) / 6


def judge(trial: Trial) -> Verdict:
    """The verdict on one formula."""
    try:
        return _judge(trial)
    except Unusable as error:
        return Verdict(NAMES[trial.order], (Finding("other", str(error)),))


def _judge(trial: Trial) -> Verdict:
    name, target = NAMES[trial.order], trial.target
    samples = [trial.sample(probe.point) for probe in target.probes]
    near = [s for s, probe in zip(samples, target.probes, strict=True) if not probe.far]
    # A value is measured from the first probe, so it agrees there by construction.
    witnesses = near[trial.order == 0 :]
    if not any(s.is_finite for s in witnesses):
        where = "ordinary point" if any(s.is_finite for s in samples) else "point"
        raise Unusable(
            f"the formula gives NaN or infinity at every {where}, such as "
            f"{target.locate(near[-1].point)}, though the {trial.noun} is finite there."
        )
    base = next((s for s in witnesses if s.agrees), None)
    notes: dict[str, str] = {}
    for sample, probe in zip(samples, target.probes, strict=True):
        if sample.agrees:
            continue
        excuse = _excuse(trial, sample, base, probe.far or probe.steep)
        if excuse is None:
            findings = diagnose(trial, near, sample)
            return Verdict(name, tuple(findings), _evidence(trial, sample))
        notes.setdefault(excuse, f"{excuse} at {target.locate(sample.point)}.")
    if not trial.has_right_shape:
        message = f"{trial.wrong_shape()} Its numbers are right, so reshape it."
        return Verdict(name, (Finding("layout", message),))
    # The ordinary points lose the fewest digits, and the far ones magnify a term in θ.
    for chosen in (witnesses, samples):
        sound = [s for s in chosen if s.agrees]
        if sound and (finding := small_term(trial, stack(sound))):
            return Verdict(name, (finding,))
    return _look_closer(trial, [s for s in witnesses if s.agrees], list(notes.values()))


def _excuse(trial: Trial, sample: Sample, base: Sample | None, may_overflow: bool) -> str | None:
    """Why a disagreement is no mistake, if it is none."""
    if may_overflow and not sample.is_finite:
        return "the formula overflows to NaN or infinity"
    if _is_kink(trial, sample):
        return f"the {trial.noun} jumps, and so has no one right value,"
    origin = trial.target.probes[0].point if base is None else base.point
    origin = origin if (origin != sample.point).any() else trial.target.probes[1].point
    onset = sample if base is None else _onset(trial, base, sample)
    if onset.excess.max() > (_MOST_NOISE if base else _MOST_NOISE_EVERYWHERE):
        return None
    if (abs(trial.sample(onset.point).yours - onset.yours) > onset.tolerance / 10).any():
        raise Unusable("the formula gives different results when called twice at one point.")
    # Rounding error changes erratically over tiny steps. A mistake changes smoothly.
    steps = _WINDOW[:, None] * 1e-3 * (onset.point - origin)
    window = stack([trial.sample(point) for point in onset.point + steps])
    yours, right = window.yours / onset.tolerance, window.right / onset.tolerance
    level = np.maximum(np.median(abs(yours - right), axis=0), 0.01)
    if not (_roughness(yours - right) > level / 8)[onset.excess > 1].all():
        return None
    is_ours = _roughness(right).max() > _roughness(yours).max()
    return f"{'autodiff' if is_ours else 'the formula'} loses digits to rounding"


def _roughness(values: np.ndarray) -> Vector:
    """How far each column typically lies from a cubic in the window's steps."""
    cubics = np.vander(_WINDOW, 4)
    return np.median(abs(values - cubics @ np.linalg.pinv(cubics) @ values), axis=0)


def _onset(trial: Trial, good: Sample, bad: Sample) -> Sample:
    """Where a disagreement begins. Rounding error is still fine-grained there."""
    for _ in range(40):
        if bad.excess.max() < 30:
            break
        middle = trial.sample((good.point + bad.point) / 2)
        good, bad = (middle, bad) if middle.agrees else (good, middle)
    return bad


def _is_kink(trial: Trial, sample: Sample) -> bool:
    """Whether the point is on a jump of the truth, and the formula is right on both sides."""
    nudge = 1e-9 * (trial.target.probes[0].point - sample.point)
    left, right = (trial.sample(sample.point + side * nudge) for side in (-1, 1))
    jumps = any((abs(s.right - sample.right) > sample.tolerance).any() for s in (left, right))
    return jumps and left.agrees and right.agrees


def _look_closer(trial: Trial, samples: list[Sample], notes: list[str]) -> Verdict:
    """Search for a small mistake that the sum over all rows would hide."""
    name = NAMES[trial.order]
    if not samples:
        return Verdict(name, notes=tuple(notes))
    table = stack(samples)
    for sample in samples[:2]:
        for rows in _subsets(trial):
            with suppress(Unusable):
                few = trial.sample(sample.point, rows)
                # A larger difference only shows that the formula is tied to the whole data.
                hidden = (abs(few.yours - few.right) <= 2 * sample.tolerance).all()
                if hidden and not few.agrees and (few.excess > 10).any() and not notes:
                    evidence = f"on {len(rows)} of the rows, {_evidence(trial, few)}"
                    return Verdict(name, (_hidden(rows),), evidence)
    gap = np.where(abs(table.yours - table.right) > table.rounding, table.excess, 0).max()
    if gap > 1e-3 and not notes:
        notes = [
            f"the formula differs by at most {gap * 1e-6:.0e} of the size of its terms, as "
            "cancellation, a rounded constant or a small guard would make it."
        ]
    return Verdict(name, notes=tuple(notes))


def _subsets(trial: Trial) -> list[Vector]:
    """Two single rows, and for a sum no rows at all, which leaves only a stray term."""
    if trial.target.rows is None:
        return []
    singles = [np.array([row]) for row in (0, trial.target.rows - 1)]
    return [np.array([], int)] * (trial.reduction == "sum") + singles


def _hidden(rows: Vector) -> Finding:
    if len(rows):
        return Finding("other", f"yours is slightly off, which shows on row {rows[0]} alone.")
    return DATA_FREE


def _evidence(trial: Trial, sample: Sample) -> str:
    """The worst entry of a sample, in words."""
    worst = int(np.argmax(sample.excess))
    yours, right = sample.yours[worst], sample.right[worst]
    closeness = np.nan_to_num(abs(right) / abs(yours - right), nan=1, posinf=1)
    digits = int(np.clip(np.log10(closeness + 1) + 4, 5, 15))
    if trial.order == 0:
        entry = "the change in value from the first point"
    else:
        entry = f"entry {trial.entry(worst)}"
    return (
        f"at {trial.target.locate(sample.point)}, {entry} is {yours:.{digits}g} "
        f"and should be {right:.{digits}g}."
    )
