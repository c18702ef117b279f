"""Direct calls at equal accuracy, each timed once on each of several new shapes."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from .harness import each_once, error, new_shape, note, once, settle, smaller_shape, timed_shapes

ACCURACY = 1e-6
MOST_DIGITS = 14
# A peer's fit, as a function of its tolerance. A tolerance of 10⁻ᵈ is said to have d digits.
Peer = Callable[[float], np.ndarray]


class Contest(NamedTuple):
    """The fits to one set of data. Each returns the parameters in our order."""

    ours: Callable[[], np.ndarray]
    optimum: Callable[[], np.ndarray]
    peers: Mapping[str, Peer]


class Setting(NamedTuple):
    """A tolerance at which a peer is accurate, and its time there."""

    digits: int
    seconds: float


def tighten(peer: Peer, optimum: np.ndarray, start: int, limit: float = np.inf) -> Setting | None:
    """The first accurate setting from `start` on. An inaccurate run of over `limit` s ends it."""
    for digits in range(start, MOST_DIGITS + 1):
        seconds, estimate = once(partial(peer, 10.0**-digits))
        if error(estimate, optimum) <= ACCURACY:
            return Setting(digits, seconds)
        if seconds > limit:
            break
    return None


def loosest(peer: Peer, optimum: np.ndarray, guess: int, limit: float = np.inf) -> Setting | None:
    """The loosest accurate setting, found by steps up or down from a guess at its digits."""
    setting = tighten(peer, optimum, guess, limit)
    while setting and setting.digits == guess > 0:
        guess -= 1
        setting = tighten(peer, optimum, guess, limit=0) or setting  # one run only
    return setting


def calibrate(contest: Contest, guesses: Mapping[str, int]) -> dict[str, int]:
    """The digits for each peer, without those that take over three times as long as the best."""
    contest.ours()
    optimum, limit, settings = contest.optimum(), np.inf, {}
    for name, guess in guesses.items():
        settle()
        if setting := loosest(contest.peers[name], optimum, guess, limit):
            settings[name] = setting
            # One time of under 0.5 s is too noisy to drop a peer for, and cheap to take again.
            limit = min(limit, max(3 * setting.seconds, 0.5))
    return {name: digits for name, (digits, seconds) in settings.items() if seconds <= limit}


def race(
    make: Callable[[int, int], Contest], n: int, p: int, count: int | None = None
) -> tuple[float, dict[str, float]]:
    """Our median time and each peer's, over shapes around n × p.

    Tolerances are found roughly on small data, which is also each library's first use of the
    model, and then exactly on nine tenths of the rows. A peer that misses the accuracy on a timed
    shape is timed there at the next tolerance that does not.
    """
    with warnings.catch_warnings(action="ignore"):
        first = make(*smaller_shape(n, p))
        for peer in first.peers.values():
            peer(1.0)  # imports
        digits = calibrate(first, dict.fromkeys(first.peers, 4))
        digits = calibrate(make(*new_shape(n * 9 // 10, p)), digits)
        contests = [make(*shape) for shape in timed_shapes(n, p, count)]
        ours, estimates = each_once(contest.ours for contest in contests)
        optima = [contest.optimum() for contest in contests]
        assert all(miss <= ACCURACY for miss in map(error, estimates, optima)), "we are inaccurate"
        peers = {}
        for name, start in digits.items():
            settle()
            runs = [tighten(c.peers[name], o, start) for c, o in zip(contests, optima, strict=True)]
            if all(runs):
                peers[name] = median(run.seconds for run in runs)
    if left_out := [name for name in first.peers if name not in peers]:
        note(f"too slow or inaccurate for the next row: {', '.join(left_out)}")
    return ours, peers
